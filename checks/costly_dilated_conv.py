"""A convolution's dilation is too large for the NPU.

The NPU has dilations of 1 and 2. Above that, Vela's estimate grows with the whole area that the
kernel spans, gaps included: 13x13 for a 3x3 kernel with dilation 6.

The fix regroups the input so that the pixels which the kernel reads are neighbours, or fills the
gaps with zeros, down to a dilation that the NPU has.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, costly, rule
from graphlint.rules.costs import MIN_CYCLES
from graphlint.target import LARGEST_NATIVE_DILATION


@rule("costly-dilated-conv", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "conv2d", "depthwise_conv2d"):
        if max(node.args["dilation"]) > LARGEST_NATIVE_DILATION:
            dilation = "x".join(map(str, node.args["dilation"]))
            yield Fault(
                f"a convolution of {graph.operand(node).type} with dilation {dilation} "
                "takes cycles for the gaps in its kernel too",
                [node],
                fix="regroup the input so that the kernel has no gaps",
                cycles=cycles,
            )
