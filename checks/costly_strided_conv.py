"""A convolution's stride is too large for the NPU.

Vela breaks a convolution with a stride above 3, such as a patch embedding, into one small
convolution per output pixel.

The fix regroups each block of pixels into channels, so that the stride becomes 1, and reorders
the weights to match. Where that takes more cycles, it takes a smaller stride and drops the results
in between. A network's first layer, whose few channels leave most of the NPU idle, is tried in the same way at any stride.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, costly, rule
from graphlint.rules.costs import MIN_CYCLES
from graphlint.target import LARGEST_NATIVE_STRIDE

_FEW_CHANNELS = 4


@rule("costly-strided-conv", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "conv2d", "depthwise_conv2d"):
        steps = zip(node.args["stride"], (node.shape or ())[1:3])
        image, stride = graph.operand(node), "x".join(map(str, node.args["stride"]))
        if any(step > LARGEST_NATIVE_STRIDE and results != 1 for step, results in steps):
            yield Fault(
                f"Vela splits a convolution of {image.type} with stride {stride} into many small ones",
                [node],
                notes=_in_source(node),
                fix="move each block of pixels into the channels, or use a smaller stride and drop the extra results",
                cycles=cycles,
            )
        elif max(node.args["stride"]) > 1 and (static(image.shape) or (0,))[-1] <= _FEW_CHANNELS:
            yield Fault(
                f"a convolution of {image.type} with stride {stride} leaves most of the NPU idle",
                [node],
                fix="move each block of pixels into the channels",
                cycles=cycles,
                only_if_fixed=True,
            )


def _in_source(node: Node) -> dict[str, str]:
    """Only patches that neither overlap nor leave gaps have a short spelling in PyTorch."""
    if node.op != "conv2d" or len(node.inputs) != 1 or any(node.args["pad"]):
        return {}
    outputs, rows, columns, depth = node.args["weight"].shape
    if {rows, columns, *node.args["stride"]} != {rows} or node.args["dilation"] != (1, 1):
        return {}
    advice = f"F.pixel_unshuffle(x, {rows}), then Conv2d({depth * rows * rows}, {outputs}, 1)"
    return {"by hand": f"{advice} with weight.flatten(1)[..., None, None]"}
