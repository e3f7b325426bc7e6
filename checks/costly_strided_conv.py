"""A convolution's stride is too large for the NPU.

Vela breaks a convolution with a stride above 3, such as a patch embedding, into one small
convolution per output pixel.

The fix regroups each block of pixels into channels, so that the stride becomes 1, and reorders
the weights to match. Where that is dearer, it takes a smaller stride and drops the results
in between.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, costly, rule
from graphlint.target import LARGEST_NATIVE_STRIDE


@rule("costly-strided-conv", ("tosa",), cost=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "conv2d", "depthwise_conv2d"):
        steps = zip(node.args["stride"], (node.shape or ())[1:3])
        if any(step > LARGEST_NATIVE_STRIDE and results != 1 for step, results in steps):
            stride = "x".join(map(str, node.args["stride"]))
            yield Fault(
                f"a convolution of {graph.operand(node).type} with stride {stride} runs as many small ones",
                [node],
                fix="fold the stride into the channels, or take it in two steps",
                cycles=cycles,
            )
