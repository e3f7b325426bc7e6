"""One quantity along a model's layers or calls, or against its cycles, as SVG."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from html import escape

from ..findings import Point
from .plain import printable

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 720, 180, 80, 12


def plot(points: Sequence[tuple[str, float]], label: str, shown: Callable[[float], str]) -> str:
    """Each point shows its layer and its value under the pointer."""
    low, high = min(0, *(value for _, value in points)), max(1, *(value for _, value in points))
    y = partial(_y, low=low, high=high)
    xs = [f"{_LEFT + index * _WIDTH / max(len(points) - 1, 1):.0f}" for index in range(len(points))]
    parts = _grid(low, high, shown)
    parts.append(f'<polyline points="{" ".join(f"{x},{y(v)}" for x, (_, v) in zip(xs, points))}"/>')
    parts += [
        f'<circle cx="{x}" cy="{y(value)}" r="3"><title>{escape(printable(name))}: {escape(shown(value))}</title></circle>'
        for x, (name, value) in zip(xs, points)
    ]
    return _svg(label, parts, _HEIGHT + 2 * _MARGIN)


def tradeoff(points: Sequence[Point]) -> str:
    """dB against cycles. The chosen point is larger, and each says what it is under the pointer."""
    priced = {point: point.cycles for point in points if point.cycles}
    if len(priced) < 2:
        return ""
    fewest, span = min(priced.values()), max(max(priced.values()) - min(priced.values()), 1)
    low, high = min(0, *(p.sqnr for p in priced)), max(1, *(p.sqnr for p in priced))
    parts = _grid(low, high, "{:.0f} dB".format)
    for point, cycles in priced.items():
        x, y = (
            _LEFT + _MARGIN + (cycles - fewest) * (_WIDTH - 2 * _MARGIN) // span,
            _y(point.sqnr, low, high),
        )
        title = f"{printable(point.description)}: {point.sqnr:.1f} dB, {cycles:,} cycles"
        kind = 'class="chosen" r="7"' if point.chosen else 'r="4"'
        parts.append(f'<circle {kind} cx="{x}" cy="{y}"><title>{escape(title)}</title></circle>')
    below = _HEIGHT + 2 * _MARGIN
    parts.append(f'<text class="first" x="{_LEFT}" y="{below}">{fewest:,} cycles</text>')
    parts.append(f'<text x="{_LEFT + _WIDTH}" y="{below}">{fewest + span:,} cycles</text>')
    return _svg("Signal-to-noise ratio against cycles", parts, below + _MARGIN)


def _y(value: float, low: float, high: float) -> str:
    return f"{_MARGIN + (high - value) / (high - low) * _HEIGHT:.0f}"


def _grid(low: float, high: float, shown: Callable[[float], str]) -> list[str]:
    return [
        f'<path class="grid" d="M{_LEFT} {_y(level, low, high)}h{_WIDTH}"/>'
        f'<text x="{_LEFT - 8}" y="{_y(level, low, high)}">{escape(shown(level))}</text>'
        for level in (low, (low + high) / 2, high)
    ]


def _svg(label: str, parts: Sequence[str], height: int) -> str:
    box = f"0 0 {_LEFT + _WIDTH + _MARGIN} {height}"
    return f'<svg class="plot" role="img" aria-label="{escape(label)}" viewBox="{box}">{"".join(parts)}</svg>'
