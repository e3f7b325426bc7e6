"""Put a missed operator between Q/DQ nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint import build
from graphlint.analysis.quantization import Grid, grid_of
from graphlint.analysis.ranges import ranges
from graphlint.editor import Editor
from graphlint.errors import Declined
from graphlint.mirror import Node
from graphlint.operators import DATA_MOVEMENT, is_in_place
from graphlint.rules import Context, Fault, fixer


@fixer("float-island", order=34)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        (node,) = fault.nodes
        editor.mark(node, arm=True)
        if fault.plan == "mark":
            continue
        grid = next(filter(None, map(grid_of, graph.operands(node))))
        if node.op not in DATA_MOVEMENT:
            grid = _spanning(grid, *ranges(graph)[node.name])
        for result in graph.users(node) if node.shape is None else [node]:
            _quantize(editor, result, grid)


def _spanning(like: Grid, low: float, high: float) -> Grid:
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / (like.highest - like.lowest)
    return replace(like, scale=scale, zero_point=like.lowest - round(low / scale))


def _quantize(editor: Editor, node: Node, grid: Grid) -> None:
    graph, result = editor.mirror, node
    if is_in_place(node):
        if len(graph.users(graph.operand(node))) > 1:
            raise Declined(f"something else reads what {node.op} overwrites")
        result = build.call(
            editor, node.target.replace("_.", "."), dict(node.args), node.shape, node
        )
        editor.replace(node, result)
    else:
        editor.mark(node, arm=True)
    build.round_for_readers(editor, node, grid, instead=result)
