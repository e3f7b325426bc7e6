"""Quantize the tensor where it leaves the partition, and the reader's result before its views."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import behind_moves
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build


@fixer("float-leaves-delegate", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault[Node]], context: Context) -> None:
    graph = editor.mirror
    for node in (fault.plan for fault in faults):
        grid = grid_of(behind_moves(graph, node))
        assert grid
        build.round_for_readers(editor, node, grid)
    for reader in dict.fromkeys(reader for fault in faults for reader in graph.users(fault.plan)):
        last = reader
        while (
            len(users := graph.users(last)) == 1
            and users[0].op in DATA_MOVEMENT
            and last.name not in graph.returned
        ):
            last = users[0]
        if last is not reader and len(users) == 1 and (grid := output_grid(graph, last)):
            build.round_for_readers(editor, reader, grid)
    editor.partition_again()
