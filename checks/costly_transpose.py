"""Transposes and other copies take a large share of the NPU's cycles.

The same reordering can cost fifty times more in one form than in another, and which form
wins depends on the NPU. Counting transposes says little, so graphlint asks Vela for their cycles.

The fix chooses layouts for whole regions of elementwise operators, reductions, slices, pads and
concatenations; moves slices ahead of transposes; absorbs channel orders and QKV splits into
constant weights; keeps channel shuffles in NHWC; runs attention head by head; chooses matmul
operand order; and rewrites the transposes that remain.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rewrite.shortcuts import shortcuts
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node, is_channel_move, total

_COPIES = {"permute": "transposing", "reshape": "copying", "slice": "slicing", "cat": "joining"}


@rule("costly-transpose", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    if not cycles:
        return
    redundant = shortcuts(graph) if context.settings.runs("redundant-transpose") else []
    reported = {node for shortcut in redundant for node in shortcut.before}
    for node in graph.nodes:
        if node.op not in _COPIES or node in reported or not (spent := total(cycles, [node])):
            continue
        order = f" by {node.args['perms']}" if node.op == "permute" else ""
        where = " at the delegate's boundary" if is_channel_move(graph, node) else ""
        yield Fault(
            f"{_COPIES[node.op]} {graph.operand(node).type}{order}{where} is slow",
            [node],
            fix="choose a layout that needs no copy, or split the copy into faster ones",
            cycles=spent,
        )
