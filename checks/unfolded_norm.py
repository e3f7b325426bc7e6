"""Quantization has left a batch norm after its layer, so both run on the CPU in float.

Quantization-aware training folds a batch norm into a convolution only, and not into a `Linear`. Arm's
quantizer still gives the two a single output scale, and the NPU cannot run the layer without its own.

The fix folds the norm into the layer's scales and bias. The weights keep their integers, but the bias is
rounded again, so the fix is an unsafe one.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.islands import fuses
from graphlint.analysis.quantization import output_grid
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.support import Support

_HELP = {
    "help": "for training, write the layer as `Conv1d(inputs, outputs, 1)`, whose norm is folded"
}


@rule("unfolded-norm", ("export",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for norm in graph.nodes if context.for_npu else ():
        if norm.op != "batch_norm" or (layer := graph.operand(norm)).op != "linear":
            continue
        is_quantized = all(operand.op == "dequantize" for operand in graph.operands(layer))
        last = next((user for user in graph.users(norm) if fuses(user)), norm)
        if is_quantized and graph.users(layer) == [norm] and output_grid(graph, last):
            can_fix = context.ask(Support) and not norm.args["training"] and len(norm.shape or ()) == 2  # fmt: skip
            yield Fault(
                "batch_norm was not folded into linear, so both run on the CPU in float",
                [norm, layer],
                notes=_HELP,
                fix="fold it into the layer's scales and bias" if can_fix else None,
                unsafe=True,
            )
