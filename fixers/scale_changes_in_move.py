"""Move the data on its old grid, and requantize in a step of its own."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.rewrite import build
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("scale-changes-in-move", order=30)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    for move in (fault.plan for fault in faults):
        grid = grid_of(graph.operand(move))
        assert grid
        build.round_for_readers(editor, move, grid)
