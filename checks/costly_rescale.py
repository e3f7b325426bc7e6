"""Elementwise arithmetic takes more passes over memory than it needs.

Vela fuses a rescale into its neighbour only in some shapes of graph. Otherwise an int32 tensor is
written and read again. A chain of operators on one int8 tensor and scalars costs a pass each,
where a lookup table would be free.

The fix computes a shared int32 result once per reader, moves reshapes and powers of two out of
the way, and turns such chains into tables that the reference model fills.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.functions import single_arguments
from graphlint.analysis.state import constants
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node


@rule("costly-rescale", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    for node in graph.nodes if cycles else ():
        if not cycles.get(node.name) or node.name in constants(graph):
            continue
        if node.op == "rescale":
            message = f"a rescale of {graph.operand(node).type} runs as a separate NPU operation"
        elif node.name in single_arguments(graph) and node.op != "table":
            message = f"this {node.op.upper()} depends on a single int8 tensor, so it could be part of a lookup table"
        else:
            continue
        yield Fault(
            message,
            [node],
            fix="rearrange the arithmetic so that Vela merges it into another operation",
            cycles=cycles[node.name],
        )
