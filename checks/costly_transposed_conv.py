"""A transposed convolution with a stride takes more passes than it needs.

Each input pixel becomes a block of the result. Vela writes the int32 sums of those blocks to
memory, and rescales them in a second pass.

The fix computes the pixels in each row of a block as the channels of a plain convolution.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, costly, rule
from graphlint.rules.costs import MIN_CYCLES


@rule("costly-transposed-conv", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "transpose_conv2d"):
        if max(node.args["stride"]) > 1:
            stride = "x".join(map(str, node.args["stride"]))
            yield Fault(
                f"a transposed convolution of {graph.operand(node).type} with stride {stride} is slow",
                [node],
                fix="compute its blocks as the channels of plain convolutions",
                cycles=cycles,
            )
