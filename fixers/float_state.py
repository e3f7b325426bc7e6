"""Store the buffer as integers, and convert only where a reader or the write has another scale."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.kept_state import use_of
from graphlint.analysis.quantization import grid_of
from graphlint.analysis.state import holds_only_zeros
from graphlint.ir.grid import Grid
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

    def narrow(index: Node) -> Node:
        casts = (
            u for u in graph.users(index) if u.op == "_to_dim_order_copy" and u.dtype == "int32"
        )
        if index.dtype != "int64" or (index := next(casts, index)).dtype != "int64":
            return index
        args = {"self": index, "dtype": "int32"}
        return build.call(
            editor, "dim_order_ops._to_dim_order_copy.default", args, index.shape, write, "int32"
        )

    is_on_grid = rows.op == "dequantize" and grid_of(rows) == grid
    floats = editor.copy(rows) if rows.op == "dequantize" else rows
    old = build.dequantized(editor, editor[buffer.name], grid, write)
    put = editor.copy(
        write,
        [old, *map(narrow, indices), floats if is_on_grid else build.rounded(editor, floats, grid)],
    )
    editor.mark(put, arm=True)
    integers = build.quantized(editor, put, grid)
    for reader in (user for user in graph.users(write) if user.op == "quantize"):
        if grid_of(reader) == grid:
            editor.replace(reader, integers)
        else:
            editor.reroute(reader, write, build.dequantized(editor, integers, grid, write))
    return integers
