"""The quantizer missed an operator, so it runs on the CPU in float.

The delegate is cut around it. In-place spellings such as `sigmoid_()` and some data movement are
often missed.

The fix puts the operator between Q/DQ nodes. That is safe for data movement, which keeps its
operand's scale. It is an unsafe fix for arithmetic, where it adds a rounding, and where a change of
scale after the move has ties, which the NPU rounds another way.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.islands import (
    float_operators,
    is_float_value,
    is_requantized,
    unmarked_moves,
)
from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import ranges
from graphlint.analysis.state import in_place_writes
from graphlint.mirror import Mirror
from graphlint.operators import DATA_MOVEMENT, ELEMENTWISE
from graphlint.rules import Context, Fault, rule


@rule("float-island", ("export",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    # Other backends leave operators in float on purpose.
    if not context.for_npu and not any("arm" in node.marks for node in graph.nodes):
        return
    for node in unmarked_moves(graph):
        message = f"{node.op} is not marked as quantized, so it runs on the CPU in float"
        before, after = grid_of(graph.operand(node)), output_grid(graph, node)
        if before == after:
            yield Fault(
                message, [node], fix="mark it; its Q/DQ nodes are there already", plan="mark"
            )
        elif before and after:
            ties = before.has_ties_on(after)
            yield Fault(message, [node], fix="mark it, and requantize after it", unsafe=ties)
    updates = {write for writes in in_place_writes(graph).values() for write in writes}
    for node in float_operators(graph):
        operands = [operand for operand in graph.operands(node) if is_float_value(graph, operand)]
        grids = {grid_of(operand) if operand.op == "dequantize" else None for operand in operands}
        if node in updates or (None in grids and len(grids) > 1):
            continue
        fix, unsafe = None, False
        if None not in grids and not is_requantized(graph, node):
            low, high = ranges(graph)[node.name]
            if node.op in DATA_MOVEMENT and len(grids) == 1:
                fix = "quantize its result with its operand's scale"
            elif node.op.removesuffix("_") in ELEMENTWISE and 0 < high - low < float("inf"):
                fix, unsafe = f"quantize its result to the range {low:.3g} to {high:.3g}", True
        notes = (
            {}
            if fix
            else {
                "help": "have the quantizer annotate it, or respell it with operators that it knows"
            }
        )
        yield Fault(
            f"{node.op} is not quantized, so it runs on the CPU in float",
            [node],
            notes=notes,
            fix=fix,
            unsafe=unsafe,
        )
