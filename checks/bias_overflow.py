"""A bias does not fit in int32, and quantization has cut it off or wrapped it around.

A bias has the scale of its layer's input times that of the weight. Both are small with int16
activations or a channel of tiny weights, and then an ordinary bias is more than 2**31 steps. A
positive one even changes its sign.

Give the weight's observer a larger `eps`. Under a guard that saw the calibration, the fix does
that for the channels that need it.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import Requantizer

_ENDS = -(2**31), 1 - 2**31, 2**31 - 1


@rule("bias-overflow", ("export",), events=[Event.QUANTIZED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    fix = "quantize those channels' weights more coarsely" if context.ask(Requantizer) else None
    for layer in graph.nodes:
        if "bias" not in layer.args or len(layer.inputs) != 3:
            continue
        bias = graph.operands(layer)[2]
        stored = graph.operand(bias) if bias.op == "dequantize" else bias
        data = stored.read() if stored.read and stored.dtype == "int32" else None
        if count := sum(value in _ENDS for value in array("i", data or b"")):
            yield Fault(
                f"the bias of {layer.op} overflows int32 in {count} of {stored.elements} channels",
                [layer],
                "error",
                {} if fix else {"help": "give the weight's observer a larger `eps`"},
                fix=fix,
            )
