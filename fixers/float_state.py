"""Store the buffer as integers, and convert only where a reader or the write has another scale."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.kept_state import use_of
from graphlint.analysis.quantization import grid_of
from graphlint.analysis.state import holds_only_zeros
from graphlint.ir.grid import Grid
from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rewrite import build


@fixer("float-state", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault[tuple[str, Grid]]], context: Context) -> None:
    graph = editor.mirror
    for target, grid in (fault.plan for fault in faults):
        buffer, _, slot, value, written = use_of(graph, target)
        editor.convert_input(buffer, grid, dtype=grid.dtype)
        # Blank memory stands for 0.0 only if the zero point is 0.
        editor.mark(buffer, keeps_initial=bool(grid.zero_point or not holds_only_zeros(buffer)))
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
