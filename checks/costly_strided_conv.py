"""A convolution's stride is too large for the NPU.

Vela breaks a convolution with a stride above 3, such as a patch embedding, into one small
convolution per output pixel.

The fix regroups each block of pixels into channels, so that the stride becomes 1, and reorders
the weights to match.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.costs import cycles_by_node
from graphlint.mirror import Mirror
from graphlint.rules import Context, Fault, rule

_LARGEST_NATIVE_STRIDE = 3


@rule("costly-strided-conv", ("tosa",), cost=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    for node in graph.nodes:
        if (
            node.op == "conv2d"
            and cycles.get(node.name)
            and max(node.args["stride"]) > _LARGEST_NATIVE_STRIDE
        ):
            stride = "x".join(map(str, node.args["stride"]))
            yield Fault(
                f"a convolution of {graph.operand(node).type} with stride {stride} runs as many small ones",
                [node],
                fix="fold the stride into the channels",
                plan=[node],
                cycles=cycles[node.name],
            )
