"""Small graphs as SVG, laid out in layers by grandalf."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import Any

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout

from .plain import printable

_HEIGHT, _CHARACTER, _MARGIN, _LONGEST = 36, 6.7, 12, 30
Point = tuple[float, float]


@dataclass
class _Box:
    w: float
    h: float = _HEIGHT
    xy: Point = (0, 0)


@dataclass
class _Line:
    points: list[Point] = field(default_factory=list)

    def setpath(self, points: list[Point]) -> None:
        self.points = points


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def draw(picture: dict[str, Any], label: str) -> str:
    vertices = [Vertex(node) for node in picture["nodes"]]
    for vertex in vertices:
        vertex.view = _Box(
            16 + _CHARACTER * max(len(_shortened(vertex.data[key])) for key in ("title", "detail"))
        )
    edges = [
        Edge(vertices[a], vertices[b])
        for a, b in dict.fromkeys(map(tuple, picture["edges"]))
        if a != b
    ]
    for edge in edges:
        edge.view = _Line()
    parts, left, height = [], float(_MARGIN), 0.0
    for component in Graph(vertices, edges).C:
        layout = SugiyamaLayout(component)
        layout.xspace, layout.yspace = 14, 22
        layout.init_all()
        layout.draw()
        xs = [v.view.xy[0] + side * v.view.w / 2 for v in component.sV for side in (-1, 1)]
        xs += [x for edge in component.sE for x, _ in edge.view.points]
        body = "".join([*map(_arrow, component.sE), *map(_box, component.sV)])
        parts.append(f'<g transform="translate({left - min(xs):.0f},{_MARGIN})">{body}</g>')
        left += max(xs) - min(xs) + _MARGIN
        height = max(height, *(vertex.view.xy[1] + _HEIGHT / 2 for vertex in component.sV))
    size = f'width="{left:.0f}" height="{height + 2 * _MARGIN:.0f}"'
    return f'<svg role="img" aria-label="{escape(label)}" {size}>{"".join(parts)}</svg>'


def _arrow(edge: Any) -> str:
    source, reader = edge.v
    in_cycle = source.data["marked"] and reader.data["marked"]
    points = " ".join(
        f"{x:.0f},{y:.0f}"
        for x, y in _between_borders(source.view.xy, reader.view.xy, edge.view.points)
    )
    return f'<polyline class="edge{" marked" * in_cycle}" points="{points}"/>'


def _between_borders(start: Point, end: Point, route: list[Point]) -> Iterator[Point]:
    down = 1 if end[1] > start[1] else -1
    # An edge that closes a cycle runs beside the one that goes the other way.
    aside = 0 if down > 0 else 18
    yield start[0] + aside, start[1] + down * _HEIGHT / 2
    yield from sorted(route[1:-1], key=lambda point: down * point[1])
    yield end[0] + aside, end[1] - down * _HEIGHT / 2


def _box(vertex: Any) -> str:
    node, (x, y), width = vertex.data, vertex.view.xy, vertex.view.w
    title, detail = (escape(_shortened(node[key])) for key in ("title", "detail"))
    return (
        f'<g class="node {node["on"]}{" marked" * node["marked"]}"><title>{escape(printable(node["name"]))}</title>'
        f'<rect x="{x - width / 2:.0f}" y="{y - _HEIGHT / 2:.0f}" width="{width:.0f}" height="{_HEIGHT}" rx="5"/>'
        f'<text x="{x:.0f}" y="{y - 3:.0f}">{title}</text>'
        f'<text class="detail" x="{x:.0f}" y="{y + 11:.0f}">{detail}</text></g>'
    )
