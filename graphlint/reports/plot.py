"""One quantity along a model's layers or calls, as SVG."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape

from .plain import printable

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 720, 180, 80, 12


def plot(points: Sequence[tuple[str, float]], label: str, shown: Callable[[float], str]) -> str:
    """Each point shows its layer and its value under the pointer."""
    low, high = min(0, *(value for _, value in points)), max(1, *(value for _, value in points))

    def y(value: float) -> str:
        return f"{_MARGIN + (high - value) / (high - low) * _HEIGHT:.0f}"

    xs = [f"{_LEFT + index * _WIDTH / max(len(points) - 1, 1):.0f}" for index in range(len(points))]
    parts = [
        f'<path class="grid" d="M{_LEFT} {y(level)}h{_WIDTH}"/>'
        f'<text x="{_LEFT - 8}" y="{y(level)}">{escape(shown(level))}</text>'
        for level in (low, (low + high) / 2, high)
    ]
    parts.append(f'<polyline points="{" ".join(f"{x},{y(v)}" for x, (_, v) in zip(xs, points))}"/>')
    parts += [
        f'<circle cx="{x}" cy="{y(value)}" r="3"><title>{escape(printable(name))}: {escape(shown(value))}</title></circle>'
        for x, (name, value) in zip(xs, points)
    ]
    box = f"0 0 {_LEFT + _WIDTH + _MARGIN} {_HEIGHT + 2 * _MARGIN}"
    return f'<svg class="plot" role="img" aria-label="{escape(label)}" viewBox="{box}">{"".join(parts)}</svg>'
