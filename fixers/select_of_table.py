"""Take the maximum of the table's result and itself, which gives it an integer type."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.plugin import Context, Editor, Fault, Node, fixer
from graphlint.rewrite import build


@fixer("select-of-table")
def fix(editor: Editor, faults: Sequence[Fault[Node]], context: Context) -> None:
    for fault in faults:
        node, table = fault.nodes[0], fault.plan
        grid = grid_of(table)
        assert grid
        twice = {"self": editor.copy(table), "other": editor.copy(table)}
        same = build.call(editor, "aten.maximum.default", twice, table.shape, node)
        editor.reroute(node, table, build.rounded(editor, same, grid))
