"""A tensor is so small that the observer's smallest scale rounds it badly.

Arm's observers give no scale below 2**-16 in int8, or 2**-12 in int16. The factor 1/N of a mean over
many values then becomes 0 or a few steps, and a weak signal is worse in int16 than in int8.

    x.mean((1, 2))    # of 384 x 384 values: always 0

A saved program shows this for constant factors. For other tensors it takes the calibration data.
Where quantization runs under graphlint, the fix quantizes again with a smaller minimum. Otherwise
pass `eps=2**-24` to the quantization config, or `epsilon=2**-24` for a16w8.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import ranges, stored_scalar, unquantized
from graphlint.analysis.roundings import is_at_minimum
from graphlint.ir.grid import Grid
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import Requantizer, measured

#: With more steps than this, a factor is off by 2% at most.
_FEW_STEPS = 25
_HARMLESS_SQNR = 36.0
_HELP = {
    "help": "pass `eps=2**-24` to the quantization config (`epsilon` for a16w8), or let `graphlint lower --calibrate FILE --fix` quantize the float model"
}


@rule(
    "scale-at-minimum",
    ("export",),
    events=[Event.QUANTIZED, Event.COMPARED],
    yields_to=["baseline-regression"],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    fix = "quantize again with a smaller minimum" if context.ask(Requantizer) else None
    notes = {} if fix else _HELP
    for node in graph.nodes:
        if node.op == "mul" and len(node.inputs) == 2:
            for factor, other in (graph.operands(node), graph.operands(node)[::-1]):
                if message := _coarse_factor(graph, node, factor, other):
                    yield Fault(message, [node], notes=notes, fix=fix)
    study = measured(graph, context)
    if not study or not study.quality or study.quality.sqnr > _HARMLESS_SQNR:
        return
    starved = study.starved()
    alone = study.with_only([node.name for node, _ in starved]) if starved else None
    # They matter if they cause a third of the error.
    if alone is not None and alone < min(study.quality.sqnr + 5, _HARMLESS_SQNR):
        node, levels = min(starved, key=lambda pair: pair[1])
        message = f"at the observer's smallest scale, a tensor uses only {levels:.0f} levels"
        notes = {"measured": f"such tensors alone bring the outputs to {alone:.1f} dB", **notes}
        yield Fault(message, [graph.operand(node)], notes=notes, fix=fix)


def _coarse_factor(graph: Mirror, product: Node, factor: Node, other: Node) -> str | None:
    grid = grid_of(factor)
    if not grid or factor.elements != 1 or not is_at_minimum(grid):
        return None
    stored = stored_scalar(graph, factor) if factor.op == "dequantize" else None
    low, high = ranges(graph)[factor.name] if stored is None else (stored, stored)
    steps, result = abs(low) / grid.scale, output_grid(graph, product)
    if low != high or steps >= _FEW_STEPS:
        return None
    count = _summed(graph, other)
    # After a sum of so many values, 1/N itself rounds to 0.
    if not (steps or count * grid.scale >= 2 or _shows_a_factor(result, other, grid)):
        return None
    if count > 1:
        if abs(low * count - 1) < 0.02:
            return None
        if abs(low - 1 / count) <= grid.scale:
            return f"the factor 1/{count} of a mean is rounded to {low * count:.2f} times its value"
    return f"a constant factor is rounded to {steps:.0f} steps of the observer's smallest scale"


def _shows_a_factor(product: Grid | None, other: Node, factor: Grid) -> bool:
    """A factor that really is 0 leaves the product no range, or one that it shares with others."""
    operand = grid_of(other)
    if not product or not operand or is_at_minimum(product):
        return False
    return product.scale <= operand.scale * factor.scale


def _summed(graph: Mirror, value: Node) -> int:
    """How many elements each one is the sum of."""
    count = 1
    while (total := unquantized(graph, value, DATA_MOVEMENT)).op == "sum":
        value = graph.operand(total)
        if not isinstance(value.elements, int) or not isinstance(total.elements, int):
            return 0
        count *= value.elements // max(total.elements, 1)
    return count
