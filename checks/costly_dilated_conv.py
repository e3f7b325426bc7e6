"""A convolution's dilation is too large for the NPU.

Above a dilation of 2, Vela fills the gaps of the kernel with zeros and the NPU multiplies by all of
them. A 3x3 kernel with dilation 6 then costs as much as a 13x13 one.

The fix regroups the input so that the pixels which the kernel reads are neighbours, or fills only
every second gap.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.costs import costly
from graphlint.mirror import Mirror
from graphlint.rules import Context, Fault, rule
from graphlint.target import LARGEST_NATIVE_DILATION


@rule("costly-dilated-conv", ("tosa",), cost=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "conv2d", "depthwise_conv2d"):
        if max(node.args["dilation"]) > LARGEST_NATIVE_DILATION:
            dilation = "x".join(map(str, node.args["dilation"]))
            yield Fault(
                f"a convolution of {graph.operand(node).type} with dilation {dilation} "
                "multiplies by the gaps in its kernel",
                [node],
                fix="regroup the input so that the kernel has no gaps",
                plan=[node],
                cycles=cycles,
            )
