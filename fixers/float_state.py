"""Store the buffer as integers, and convert only where a reader or the write has another scale."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from graphlint.analysis.kept_state import use_of
from graphlint.analysis.quantization import grid_of
from graphlint.analysis.state import holds_only_zeros
from graphlint.ir.grid import Grid
from graphlint.ir.mirror import Constant
from graphlint.plugin import Context, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build


@fixer("float-state", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault[tuple[str, Grid]]], context: Context) -> None:
    graph = editor.mirror
    for target, grid in (fault.plan for fault in faults):
        buffer, _, slot, value, written, puts_floats = use_of(graph, target)
        editor.convert_input(buffer, grid, dtype=grid.dtype)
        # Blank memory stands for 0.0 only if the zero point is 0.
        editor.mark(buffer, keeps_initial=bool(grid.zero_point or not holds_only_zeros(buffer)))
        if puts_floats and value and slot is not None:
            editor.set_output(slot, _put_integers(editor, value, grid))
            continue
        for reader in (user for user in graph.users(buffer) if user.op == "quantize"):
            if grid_of(reader) == grid:
                editor.replace(reader, buffer)
            else:
                floats = build.dequantized(editor, editor[buffer.name], grid, reader, "float32")
                editor.reroute(reader, buffer, floats)
        if slot is not None and value:
            source = graph.operand(value) if written else value
            if written != grid:
                floats = editor.copy(value) if written else value
                source = build.quantized(editor, floats, grid)
            editor.set_output(slot, source)


def _put_integers(editor: Editor, write: Node, grid: Grid) -> Node:
    """The quantizer passes over a write in place. Quantized, and with int32 positions, the NPU takes it."""
    graph = editor.mirror
    buffer, *indices, rows = graph.operands(write)

    def position(index: Node, size: Any) -> Node:
        def call(target: str, dtype: str, **args: Any) -> Node:
            return build.call(editor, target, args, index.shape, write, dtype)

        if index.dtype == "bool":
            return index
        if index.dtype == "int64":
            casts = (
                u for u in graph.users(index) if u.op == "_to_dim_order_copy" and u.dtype == "int32"
            )
            args = {"self": index, "dtype": "int32"}
            cast = "dim_order_ops._to_dim_order_copy.default"
            index = next(casts, None) or build.call(editor, cast, args, index.shape, write, "int32")

        def stored(value: int) -> Node:
            constant = Constant("int32", (1,), struct.pack("<i", value))
            return editor.add("const", "const", {"value": constant}, (1,), write, "int32")

        # torch counts a negative position from the end, and a scatter does not.
        is_negative = call("aten.lt.Tensor", "bool", self=index, other=stored(0))
        wrapped = call("aten.add.Tensor", "int32", self=index, other=stored(size))
        return call("aten.where.self", "int32", condition=is_negative, self=wrapped, other=index)

    sizes = [size for size, index in zip(buffer.shape or (), write.args["indices"]) if index]
    is_on_grid = rows.op == "dequantize" and grid_of(rows) == grid
    floats = editor.copy(rows) if rows.op == "dequantize" else rows
    old = build.dequantized(editor, editor[buffer.name], grid, write)
    put = editor.copy(
        write,
        [
            old,
            *map(position, indices, sizes),
            floats if is_on_grid else build.rounded(editor, floats, grid),
        ],
    )
    editor.mark(put, arm=True)
    integers = build.quantized(editor, put, grid)
    for reader in (user for user in graph.users(write) if user.op == "quantize"):
        if grid_of(reader) == grid:
            editor.replace(reader, integers)
        else:
            editor.reroute(reader, write, build.dequantized(editor, integers, grid, write))
    return integers
