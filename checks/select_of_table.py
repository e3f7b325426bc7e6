"""The first choice of `where` comes from a lookup table, and the second does not.

While Arm's passes run, a function that will become a table still has a float type. A pass then
casts the other operand to float to match, and SELECT is left with int8 and float32.

    torch.where(b > a, a.tanh(), a)

The fix puts an operator that changes nothing between the table and `where`. This is a warning
until the crash is seen.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import unquantized
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.failures import Crash

_KEEP_THE_TYPE = DATA_MOVEMENT | {"relu", "clamp", "hardtanh"}
_TABLES = (
    "sigmoid", "tanh", "exp", "expm1", "log", "log1p", "erf", "sqrt", "rsqrt", "reciprocal", "sin",
    "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "gelu", "elu", "silu", "hardsigmoid",
    "hardswish", "floor", "ceil", "pow",
)  # fmt: skip


@rule("select-of-table", ("export",), explains=(Crash,))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node]]:
    crashed = isinstance(context.failure, Crash) and "SELECT" in str(context.failure.error)
    if context.lowering and not context.for_npu:
        return
    for node in graph.nodes:
        choices = (
            graph.operands(node)[1:] if node.op == "where" and output_grid(graph, node) else []
        )
        made_by = [
            unquantized(graph, choice, _KEEP_THE_TYPE).op.removesuffix("_") for choice in choices
        ]
        if (
            len(choices) == 2
            and grid_of(choices[0])
            and made_by[0] in _TABLES
            and made_by[1] not in _TABLES
        ):
            message = f"Arm's backend can crash on a `torch.where` that chooses between `{made_by[0]}`, a lookup table, and another tensor"
            severity = "error" if crashed else "warning"
            yield Fault(
                message,
                [node],
                severity,
                fix="insert a no-op between the function and `where`",
                plan=choices[0],
            )
