"""A reduction runs along an axis that the NPU handles slowly.

A maximum over the last axis, as in every softmax, goes through the pooling unit one element at a
time. A sum over any other axis, as in a spatial mean, is wrapped in int32 transposes.

The fix compares halves with elementwise operations, or moves the axis, and turns sums into
depthwise convolutions with a kernel of ones.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node


@rule("costly-reduction", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    for node in graph.nodes:
        if node.op not in ("reduce_max", "reduce_min", "reduce_sum") or not cycles.get(node.name):
            continue
        source, axis = graph.operand(node), node.args["axis"]
        is_last = all(size == 1 for size in (source.shape or ())[axis + 1 :])
        few_channels = isinstance(depth := (source.shape or (1,))[-1], int) and depth < 8
        is_slow = not is_last or depth == 1 if node.op == "reduce_sum" else is_last or few_channels
        if is_slow:
            yield Fault(
                f"{node.op.removeprefix('reduce_')} over axis {axis} of {source.type} is slow",
                [node],
                fix="compute it with pools or convolutions, or along another axis",
                cycles=cycles[node.name],
            )
