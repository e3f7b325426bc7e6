"""A depthwise convolution makes several channels from each of its input's.

This is `Conv2d(c, k * c, groups=c)`. Vela estimates several times more cycles for it than for a depthwise
convolution with as many results and one kernel for each channel.

The fix repeats the input's channels first, or uses a plain convolution whose other weights are zero.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, costly, rule
from graphlint.rules.costs import MIN_CYCLES


@rule("costly-depth-multiplier", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "depthwise_conv2d"):
        image = graph.operand(node)
        # Vela itself makes a plain convolution of one that reads a single channel.
        if image.shape and node.shape and image.shape[-1] not in (1, node.shape[-1]):
            yield Fault(
                f"a depthwise convolution of {image.type} to {node.shape[-1]} channels is slow",
                [node],
                fix="repeat the channels first, or make it a plain convolution",
                cycles=cycles,
            )
