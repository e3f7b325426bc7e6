"""New nodes in the dialect at hand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..analysis.moves import MOVES, Route, route_of
from ..analysis.quantization import grid_of
from ..analysis.shuffle import Shuffle, Step, as_steps, compose
from ..ir.grid import Grid
from ..ir.mirror import Node, Ref
from ..ir.operators import canonical
from ..ir.sizes import Shape
from .editor import Editor

_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
_SPELLINGS = {
    "aten": ("aten.permute.default", "aten.reshape.default", "aten.clone.default"),
    "edge": ("aten.permute_copy.default", "aten.view_copy.default", "aten.clone.default"),
    "tosa": ("tosa.TRANSPOSE", "tosa.RESHAPE", "tosa.IDENTITY"),
}


def call(
    editor: Editor, target: str, args: dict[str, Any], shape: Shape | None, like: Node,
    dtype: str | None = None,
) -> Node:  # fmt: skip
    """A call whose arguments may be nodes."""

    def refer(value: Any) -> Any:
        if isinstance(value, Node):
            return Ref(value.name)
        return tuple(map(refer, value)) if isinstance(value, tuple | list) else value

    named = {key: refer(value) for key, value in args.items()}
    return editor.add(canonical(target), target, named, shape, like, dtype)


def identity(editor: Editor, value: Node, like: Node | None = None) -> Node:
    """A tensor of its own with the same elements."""
    dialect = editor.mirror.dialect
    args = {"operands": [value]} if dialect == "tosa" else {"self": value}
    return call(editor, _SPELLINGS[dialect][2], args, value.shape, like or value, value.dtype)


def take_steps(editor: Editor, value: Node, steps: Sequence[Step], like: Node) -> Node:
    dialect = editor.mirror.dialect
    permute, reshape, _ = _SPELLINGS[dialect]
    for step in steps:
        if dialect == "tosa":
            how = {"shape": step.shape} if step.order is None else {"perms": step.order}
            args: dict[str, Any] = {"operands": [value], **how}
        elif step.order is None:
            args = {"self": value, "shape" if dialect == "aten" else "size": step.shape}
        else:
            args = {"self": value, "dims": step.order}
        key = value.name, step
        if key not in editor.memo:
            target = reshape if step.order is None else permute
            editor.memo[key] = call(editor, target, args, step.shape, like, value.dtype)
        value = editor.memo[key]
    return value


def follow(editor: Editor, route: Route, shape: Shape, like: Node) -> Node:
    """The value at the end of a route, in as few steps as possible."""
    steps = as_steps(route.root.shape or (), route.shuffles, shape)
    if not steps or route.around is None:
        return take_steps(editor, route.root, steps, like)
    dequantize, quantize = route.around
    value = route.root
    for step in steps:
        real = editor.copy(dequantize, [value], value.shape)
        value = editor.copy(quantize, [take_steps(editor, real, [step], like)], step.shape)
    return value


def move(
    editor: Editor, value: Node, shuffles: Sequence[Shuffle], shape: Shape, like: Node | None = None,
) -> Node:  # fmt: skip
    """`value` reordered and reshaped, fused with the moves that made it."""
    route = route_of(editor.mirror, value)
    shuffles = list(shuffles)
    # The editor's own earlier moves are not in the mirror yet, and fuse all the same.
    while value.name in editor.added and editor.mirror.dialect == "tosa" and value.op in MOVES:
        source = editor[value.inputs[0]]
        shuffles.insert(0, Shuffle.of(source.shape or (), value.args.get("perms", ())))
        value, like = source, like or value
        route = route_of(editor.mirror, value)
    longer = Route(route.root, compose([*route.shuffles, *shuffles]), None, route.around)
    return follow(editor, longer, shape, like or route.last or value)


def reshape(editor: Editor, value: Node, shape: Shape) -> Node:
    return move(editor, value, [], shape)


def permute(editor: Editor, value: Node, order: Sequence[int]) -> Node:
    shape = value.shape or ()
    return move(editor, value, [Shuffle.of(shape, order)], tuple(shape[axis] for axis in order))


def quantized(editor: Editor, value: Node, grid: Grid) -> Node:
    if (key := (value.name, grid)) not in editor.memo:
        args = _on_grid(value, grid)
        editor.memo[key] = call(editor, _QUANTIZE, args, value.shape, value, grid.dtype)
    return editor.memo[key]


def rounded(editor: Editor, value: Node, grid: Grid) -> Node:
    """A dequantize node of its own, after a quantize node that all such calls share."""
    return dequantized(editor, quantized(editor, value, grid), grid, value)


def round_for_readers(editor: Editor, value: Node, grid: Grid, instead: Node | None = None) -> None:
    """Each reader of a value gets it rounded, from a dequantize node of its own as partitioners need."""
    source = instead or value
    for reader in editor.mirror.users(value):
        if reader.op != "quantize" or grid_of(reader) != grid:
            editor.reroute(reader, value, rounded(editor, source, grid))
    for slot, _, returned in editor.mirror.slots:
        if returned is value:
            editor.set_output(slot, rounded(editor, source, grid))


def dequantized(
    editor: Editor, integers: Node, grid: Grid, like: Node, dtype: str | None = None
) -> Node:
    return call(editor, _DEQUANTIZE, _on_grid(integers, grid), integers.shape, like, dtype)


def _on_grid(value: Node, grid: Grid) -> dict[str, Any]:
    return {
        "input": value, "scale": grid.scale, "zero_point": grid.zero_point,
        "quant_min": grid.lowest, "quant_max": grid.highest, "dtype": grid.dtype,
    }  # fmt: skip
