"""One operand of an operator is quantized and another is not.

An integer NPU cannot run the operator, so it falls back to the CPU in float, and the delegate is
cut in two around it. The usual cause is a quantizer configured by module, which leaves one branch
out.

Quantize the other operand too, for example with `quantizer.set_global(...)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.islands import is_float_value
from graphlint.analysis.quantization import output_grid
from graphlint.plugin import Context, Fault, Mirror, rule

_COMBINING = (
    "add",
    "sub",
    "mul",
    "div",
    "matmul",
    "bmm",
    "mm",
    "maximum",
    "minimum",
    "where",
    "cat",
    "stack",
)
_WEIGHTED = ("linear", "conv1d", "conv2d", "convolution")


@rule("half-quantized-operator", ("export", "edge"), nested=True, about_floats=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        if node.op in _WEIGHTED and output_grid(graph, node):
            operands = graph.operands(node)[:2]
        elif node.op in _COMBINING:
            operands = [
                operand for operand in graph.operands(node) if is_float_value(graph, operand)
            ]
        else:
            continue
        floats = [operand for operand in operands if operand.op != "dequantize"]
        # Weights alone may be quantized on purpose, to make the file smaller.
        if floats and any(o.op == "dequantize" and is_float_value(graph, o) for o in operands):
            message = f"{node.op} reads a quantized tensor and the float tensor {floats[0].name}"
            yield Fault(
                message,
                [node, *floats],
                notes={"help": "have the quantizer annotate both operands"},
            )
