"""Move the data on its old grid, and requantize in a step of its own."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.plugin import Context, Editor, Fault, Node, fixer
from graphlint.rewrite import build


@fixer("scale-changes-in-move")
def fix(editor: Editor, faults: Sequence[Fault[Node]], context: Context) -> None:
    graph = editor.mirror
    for move in (fault.plan for fault in faults):
        grid = grid_of(graph.operand(move))
        assert grid
        build.round_for_readers(editor, move, grid)
