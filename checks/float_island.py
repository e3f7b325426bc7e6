"""The quantizer missed an operator, so it runs on the CPU in float.

The delegate is cut around it. In-place operators such as `sigmoid_()`, some data movement,
1-D pools and everything inside a `torch.no_grad` or `torch.autocast` block are often missed.

The fix puts the operator between Q/DQ nodes. That is safe for data movement and `max_pool1d`,
which keep their operand's scale. It is an unsafe fix in three cases: for arithmetic, whose rounding
changes; if requantizing the result has ties, which the NPU rounds differently; and if the range is
narrower than its type, since only the CPU would clamp to it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphlint.analysis.advice import advice_for
from graphlint.analysis.islands import (
    float_operators,
    is_float_value,
    is_requantized,
    unmarked_arithmetic,
    unmarked_moves,
)
from graphlint.analysis.quantization import grid_of, input_grid, output_grid
from graphlint.analysis.ranges import ranges
from graphlint.analysis.state import in_place_writes
from graphlint.ir.grid import Grid
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule

_GENERAL_ADVICE = "have the quantizer annotate it, or rewrite it with operators that it knows"
#: The backend gives these a result on a scale of their own. It takes a clamp's for its operand's.
_OPERANDS_OF_RESCALING = dict.fromkeys(("add", "sub", "mul"), 2) | dict.fromkeys(
    ("abs", "atan", "ceil", "cos", "elu", "erf", "exp", "expm1", "floor", "gelu", "hardsigmoid",
     "hardswish", "log", "log1p", "neg", "reciprocal", "rsqrt", "selu", "sigmoid", "silu", "sin",
     "square", "tanh"), 1,
)  # fmt: skip
#: Arm's passes fail on these moves once they are marked.
_NOT_LOWERED = ("unfold", "as_strided")
_CLAMPS = ("clamp", "clamp_max", "clamp_min", "clip", "hardtanh", "relu", "relu6")
_BLOCKS = {
    "wrap_with_autocast": "a `torch.autocast` block",
    "wrap_with_set_grad_enabled": "a `torch.no_grad` block",
}


@rule("float-island", ("export",), yields_to=["cpu-fallback", "portable-kernel"], about_floats=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Grid | None]]:
    # Other backends leave operators in float on purpose.
    if not context.for_npu and not any(node.marks.arm is not None for node in graph.nodes):
        return
    for node in unmarked_moves(graph):
        message = f"{node.op} is not marked as quantized, so it runs on the CPU in float"
        before, after = grid_of(graph.operand(node)), output_grid(graph, node)
        if node.op in _NOT_LOWERED:
            yield Fault(message, [node], notes={"help": "take the elements with slices and `cat`"})
        elif before and before == after:
            # On the CPU the move clamps to a narrow range, and on the NPU it does not.
            fix = "mark it as quantized; it has its Q/DQ nodes already"
            yield Fault(message, [node], fix=fix, unsafe=not before.is_full)
        elif before and after:
            fix, ties = "mark it as quantized, and requantize its result", before.has_ties_on(after)
            yield Fault(message, [node], fix=fix, unsafe=ties or not before.is_full, plan=before)
    updates = {write for writes in in_place_writes(graph).values() for write in writes}
    for node in (*unmarked_arithmetic(graph), *float_operators(graph)):
        operands = [operand for operand in graph.operands(node) if is_float_value(graph, operand)]
        grids = {input_grid(operand) for operand in operands}
        if node in updates or (None in grids and len(grids) > 1):
            continue
        message = (
            f"{_BLOCKS.get(node.op, node.op)} is not quantized, so it runs on the CPU in float"
        )
        grid, unsafe = _result_grid(graph, node, grids)
        if grid:
            fix = f"quantize its result to the range {grid.low:.3g} to {grid.high:.3g}"
            yield Fault(message, [node], fix=fix, unsafe=unsafe, plan=grid)
        else:
            yield Fault(
                message,
                [node],
                notes={"help": advice_for(node.op) or _GENERAL_ADVICE},
                topic=node.op,
            )


def _result_grid(graph: Mirror, node: Node, grids: set[Grid | None]) -> tuple[Grid | None, bool]:
    """The grid on which the NPU computes an operator correctly, and whether that is unsafe."""
    before, after = input_grid(graph.operand(node)), output_grid(graph, node)
    if node.op in DATA_MOVEMENT:
        is_open = (
            len(grids) == 1 and not is_requantized(graph, node) and node.op not in _NOT_LOWERED
        )
        return next(iter(grids)) if is_open else None, False
    if before is None or None in grids or (after and after.dtype != before.dtype):
        return None, False
    if _is_plain_max_pool(node):
        return before, not before.is_full or bool(
            after and after != before and before.has_ties_on(after)
        )
    if _clamps_within(node, before):
        return before, True
    if _OPERANDS_OF_RESCALING.get(node.op.removesuffix("_")) != len(node.inputs):
        return None, False
    if any(operand.op != "dequantize" for operand in graph.operands(node)):
        return None, False
    return after or _spanning(before, *ranges(graph)[node.name]), True


def _is_plain_max_pool(node: Node) -> bool:
    is_dense = set(node.args.get("dilation", ())) <= {1} and not node.args.get("ceil_mode")
    return node.op == "max_pool1d" and is_dense and static(node.shape) is not None


def _clamps_within(node: Node, grid: Grid) -> bool:
    if node.op.removesuffix("_") not in _CLAMPS or len(node.inputs) != 1:
        return False
    lower, upper = (node.args.get(key, node.args.get(f"{key}_val")) for key in ("min", "max"))
    return (lower or 0) <= grid.high and (upper or 0) >= grid.low


def _spanning(like: Grid, low: float, high: float) -> Grid | None:
    if not 0 < high - low < float("inf"):
        return None
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / (like.highest - like.lowest)
    return replace(like, scale=scale, zero_point=like.lowest - round(low / scale))
