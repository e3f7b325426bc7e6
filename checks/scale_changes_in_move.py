"""Quantization parameters change across an operator that only moves data.

Arm's backend moves the integers as they are, so they are read with a scale that they were not
made for. The same happens where a dequantize node disagrees with the quantize node before it.

Give both sides one quantization spec. The fix requantizes after the move. In a lowering for Ethos-U,
graphlint runs the result to find out: the warning becomes an error if the result is wrong, and is dropped if not.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.islands import unmarked_moves
from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.ir.grid import Grid
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.failures import Divergence

# Arm's backend rescales the operands of a concatenation itself.
_MOVING = DATA_MOVEMENT - {"cat", "stack"}


@rule(
    "scale-changes-in-move",
    ("export", "edge"),
    nested=True,
    explains=(Divergence,),
    revised_at=[Event.AGREED],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node]]:
    severity = "error" if context.failure else "warning"
    # These stay on the CPU, in float, where the change does no harm: `float-island` has them.
    harmless = set(unmarked_moves(graph))
    for node in graph.nodes:
        if node in harmless:
            continue
        if node.op == "dequantize" and node.inputs:
            source = graph.operand(node)
            while source.op in _MOVING and source.inputs:
                source = graph.operand(source)
            made, read = grid_of(source) if source.op == "quantize" else None, grid_of(node)
            if made and read and _differ(made, read):
                yield Fault(
                    f"a tensor is quantized with {made}, and dequantized with {read}",
                    [node, source],
                    severity,
                )
        elif node.op in _MOVING and node.inputs and graph.operand(node).op == "dequantize":
            before, after = grid_of(graph.operand(node)), output_grid(graph, node)
            if before and after and _differ(before, after) and before.dtype == after.dtype:
                message = f"{node.op} takes {before} and gives {after}, with nothing to requantize"
                yield Fault(
                    message, [node], severity, fix="requantize the operator's result", plan=node
                )


def _differ(first: Grid, second: Grid) -> bool:
    """By more than half a step anywhere on the grid."""
    return max(abs(first.low - second.low), abs(first.high - second.high)) > first.scale / 2 and (
        (first.scale, first.zero_point) != (second.scale, second.zero_point)
    )
