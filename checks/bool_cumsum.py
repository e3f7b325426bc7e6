"""A quantized cumulative sum reads a boolean mask.

Arm's backend turns `cumsum` into a convolution, which takes quantized integers only. With a mask
as its input, `RewriteConvPass` raises. Position encodings that count pixels do this:

    mask.cumsum(1, dtype=torch.float32)

The fix casts the mask to int8 and reads it with scale 1. This is a warning until the crash is seen.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import output_grid
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.failures import Crash


@rule("bool-cumsum", ("export",), explains=(Crash,))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    crashed = isinstance(context.failure, Crash) and "torch.bool" in str(context.failure.error)
    if context.lowering and not context.for_npu:
        return
    for node in graph.nodes:
        if node.op == "cumsum" and graph.operand(node).dtype == "bool" and output_grid(graph, node):
            message = "cumsum of a boolean mask becomes a convolution that the NPU cannot run"
            yield Fault(
                message,
                [node],
                "error" if crashed else "warning",
                fix="cast the mask to int8 first",
            )
