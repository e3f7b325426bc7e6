"""The `.pte` is less accurate than the quantized module that it was made from.

Both are measured against the float model, on the same calls. The device rounds in another way than
torch, which moves the figure a little in either direction. A fall of over 3 dB is more than that:
the lowering has doubled the noise. It is an error from 6 dB on, unless the file is still above 40 dB.

`graphlint verify` compares the programs operator by operator on more inputs, and may find the cause.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of
from graphlint.analysis.tally import decibels
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import ShippedQuality

_DOUBLED, _QUADRUPLED, _AMPLE = 3.0, 6.0, 40.0
#: The noise of n values is known to 6 / sqrt(n) dB, and two such figures are held to three deviations.
_CHANCE = 26.0


@rule("accuracy-lost-in-lowering", (), events=[Event.SHIPPED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    shipped = context.ask(ShippedQuality)
    if not shipped or not (before := shipped.unlowered) or (after := shipped.quality).output < 0:
        return
    results = [node for _, spec, node in graph.slots if not spec.is_mutation]
    if not (grid := grid_of(result := results[min(after.output, len(results) - 1)])):
        return
    values = after.calls * (result.elements if isinstance(result.elements, int) else 1)
    fall = before.sqnr - after.sqnr - _CHANCE / math.sqrt(values)
    # Each operator may be a step off, or two in int16, which alone gives a full-scale output this figure.
    rounded = decibels((4 * (1 + (grid.dtype == "int16")) / (grid.highest - grid.lowest)) ** 2 * 3)
    if fall > _DOUBLED and after.sqnr < rounded:
        yield Fault(
            f"{after.subject} falls from {before.sqnr:.1f} dB in the quantized module to {after.sqnr:.1f} dB in the .pte",
            [graph.operand(graph.operand(result))],
            "error" if fall > _QUADRUPLED and after.sqnr < _AMPLE else "warning",
            {"help": "`graphlint verify --inputs DATA` compares each operator on all of that data"},
        )
