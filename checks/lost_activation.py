"""A ReLU after a convolution or a linear layer is dropped, so negative values pass.

Arm's backend leaves such a ReLU to the saturation of the layer's result. That holds only where zero is
the lowest value of the range. It is not where the scale is shared with a signed tensor, as in
`torch.cat([conv(x).relu(), x])`.

The fix gives the result a range that starts at zero, with the same step, and requantizes it. That
changes no bit. In a lowering for Ethos-U, graphlint runs the result to find out: the warning becomes an error if the result is wrong, and is dropped if not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphlint.analysis.quantization import output_grid
from graphlint.ir.grid import Grid
from graphlint.ir.operators import CONVOLUTIONS
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.failures import Divergence

_ACTIVATIONS = ("relu", "relu6", "hardtanh")
_LAYERS = CONVOLUTIONS | {"linear", "conv_transpose1d", "conv_transpose2d"}


@rule(
    "lost-activation",
    ("export", "edge"),
    nested=True,
    explains=(Divergence,),
    revised_at=[Event.AGREED],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Grid]]:
    is_for_arm = context.for_npu or any(node.marks.arm for node in graph.nodes)
    # Other backends keep the ReLU, and so does the CPU, which has all that is left beside a delegate.
    if not is_for_arm or any(node.op == "delegate" for node in graph.nodes):
        return
    for node in graph.nodes:
        grid = output_grid(graph, node) if node.op.removesuffix("_") in _ACTIVATIONS else None
        if not grid or grid.zero_point <= grid.lowest or not _only_cuts_at_zero(node, grid):
            continue
        layer = graph.operand(node)
        is_quantized = layer.op in _LAYERS and graph.operand(layer).op == "dequantize"
        if is_quantized and len(graph.users(layer)) == 1:
            yield Fault(
                f"the NPU would drop the `{node.op}` after `{layer.op}`, so values as low as {grid.low:.3g} get through",
                [node, layer],
                "error" if context.failure else "warning",
                # TOSA's int16 has no zero point.
                fix="quantize the activation's result to a range that starts at zero"
                if grid.dtype == "int8"
                else None,
                plan=grid,
            )


def _only_cuts_at_zero(node: Node, grid: Grid) -> bool:
    """An upper bound inside the range keeps the activation an operator of its own."""
    upper = (
        6
        if node.op.startswith("relu6")
        else node.args.get("max_val", 1 if node.op.startswith("hardtanh") else math.inf)
    )
    lower = node.args.get("min_val", -1) if node.op.startswith("hardtanh") else 0
    return bool(lower == 0 and upper >= grid.high - grid.scale / 2)
