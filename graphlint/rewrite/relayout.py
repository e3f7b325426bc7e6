"""Rewrites that move data less: a route in its shortest form, a region in another layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..analysis.aliasing import storage
from ..analysis.layouts import Layout, Region
from ..analysis.moves import Route, in_transit, route_ends, route_of, routes
from ..analysis.quantization import grid_of
from ..analysis.shuffle import Shuffle, compose
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.sizes import Shape
from . import build
from .editor import Editor


def shorten(mirror: Mirror, ends: Iterable[Node]) -> Editor:
    """Write the routes to these values in as few steps as possible."""
    editor = Editor(mirror)
    for end in ends:
        replace_value(editor, end, build.move(editor, end, [], end.shape or ()))
    return editor


def replace_value(editor: Editor, old: Node, new: Node) -> None:
    """Replace a value, and keep every output a tensor of its own."""
    mirror = editor.mirror
    if old.name in mirror.returned:
        shared = (
            new.op == "input" or new.name in mirror.returned or ("returned", new) in editor.memo
        )
        if shared and mirror.dialect == "tosa":
            raise Declined("an output would become an input or another output")
        editor.memo["returned", new] = new
        if shared and mirror.dialect == "aten" and storage(mirror)[old.name] != old.name:
            new = build.call(editor, "aten.alias.default", {"self": new}, new.shape, old, new.dtype)
        elif shared:
            new = build.identity(editor, new)
    editor.replace(old, new)


def reroot(
    editor: Editor, old: Node, root: Node, shuffles: Sequence[Shuffle],
    inside: frozenset[str] = frozenset(),
) -> None:  # fmt: skip
    """`old` is now `root` reordered by `shuffles`. The moves that follow it fuse with those."""
    mirror = editor.mirror
    for end in route_ends(mirror).get(old.name, ()):
        route = routes(mirror)[end.name]
        fused = Route(root, compose([*shuffles, *route.shuffles]), None, route.around)
        replace_value(editor, end, build.follow(editor, fused, end.shape or (), route.last or end))
    moving = routes(mirror).keys()
    readers = [
        user
        for user in mirror.users(old)
        if user.name not in inside
        and user.name not in moving
        and user.name not in in_transit(mirror)
    ]
    if readers or old.name in mirror.returned:
        route = Route(root, compose(shuffles), None, _around(readers, old))
        replace_value(editor, old, build.follow(editor, route, old.shape or (), old))


def _around(readers: Sequence[Node], value: Node) -> tuple[Node, Node] | None:
    """Quantized integers move between a dequantize and a quantize node, like any operator."""
    dequantize = next((node for node in readers if node.op == "dequantize"), None)
    if dequantize is None:
        return None
    if value.op != "quantize" or grid_of(value) != grid_of(dequantize):
        raise Declined(f"{value.name} cannot be moved on its own grid")
    return dequantize, value


def relayout(region: Region, layout: Layout) -> Editor:
    """Compute a region in another layout, with the moves at its border fused."""
    mirror = region.mirror
    editor = Editor(mirror)
    moved: dict[str, Node] = {}

    def operand(node: Node, reader: Node) -> Node:
        if node.name not in moved:
            moved[node.name] = _bring_in(editor, node, reader, layout, moved, region)
        return moved[node.name]

    for node in region.members:
        operands = [operand(source, node) for source in mirror.operands(node)]
        _, shape = layout.apply(node.shape or ())
        changes = _axis_arguments(node, layout, shape) if mirror.dialect == "tosa" else {}
        moved[node.name] = editor.copy(node, operands, shape, **changes)
    for node in region.members:
        back = layout.apply(node.shape or ())[0].inverse
        reroot(editor, node, moved[node.name], [back], region.names)
    return editor


def _bring_in(
    editor: Editor,
    source: Node,
    reader: Node,
    layout: Layout,
    moved: dict[str, Node],
    region: Region,
) -> Node:
    mirror = editor.mirror
    if source.shape is None:
        return source
    shuffle, shape = layout.apply(source.shape)
    stays = mirror.dialect != "tosa" and not shuffle and _broadcasts_as(source.shape, shape)
    if stays and (len(source.shape) < len(shape) or source.elements == 1):
        return source
    route = route_of(mirror, source)
    shuffles = [*route.shuffles, shuffle]
    if route.root.name in region.names:
        shuffles.insert(0, layout.apply(route.root.shape or ())[0].inverse)
        route = replace(route, root=moved[route.root.name])
    route = Route(
        route.root, compose(shuffles), route.last, route.around or _around([reader], source)
    )
    return build.follow(editor, route, shape, route.last or reader)


def _broadcasts_as(shape: Shape, wanted: Shape) -> bool:
    return (1,) * (len(wanted) - len(shape)) + shape == wanted


def _axis_arguments(node: Node, layout: Layout, shape: Shape) -> dict[str, Any]:
    """A TOSA operator's per-axis arguments in the new layout."""

    def spread(values: Sequence[int], filler: int) -> tuple[int, ...]:
        placed = {layout.place(axis): value for axis, value in enumerate(values)}
        return tuple(placed.get(axis, filler) for axis in range(len(shape)))

    if "axis" in node.args:
        return {"axis": layout.place(node.args["axis"])}
    if node.op == "slice":
        return {"start": spread(node.args["start"], 0), "size": shape}
    if node.op == "tile":
        return {"multiples": spread(node.args["multiples"], 1)}
    if node.op == "pad":
        sides = (spread(node.args["padding"][side::2], 0) for side in (0, 1))
        return {"padding": tuple(amount for pair in zip(*sides) for amount in pair)}
    return {}


class Claims:
    """Keeps rewrites of one mirror apart, so that all that it admits can be merged."""

    def __init__(self) -> None:
        self.removed: set[str] = set()
        self.needed: set[str] = set()

    def admit(self, gone: Sequence[Node], born: Sequence[Node]) -> bool:
        removed = {node.name for node in gone}
        needed = {name for node in born for name in node.inputs}
        if not (self.removed.isdisjoint(removed | needed) and self.needed.isdisjoint(removed)):
            return False
        self.removed |= removed
        self.needed |= needed
        return True
