"""An attention mask sets the scale of a softmax's input, and the scores are rounded away.

With a mask of -10000 in int8, one step is 39, and every score becomes 0. An infinite mask is
replaced by -255, which still makes the step 1.

Use the smallest mask that works: -16 leaves a masked weight of 0.0000001, far below one output
step. It is an error from a step of 0.75, which changes a weight by half, and a warning from 0.25.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import ranges, unquantized
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule

_ERROR_STEP, _WARNING_STEP = 0.75, 0.25
_MASKING = ("add", "sub", "where", "masked_fill", "minimum", "baddbmm")
#: How much further the grid must reach below zero than above it for a mask to be the cause.
_LOPSIDED = 4


@rule("mask-dominates-scale", ("export", "edge"), nested=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        scores = _softmax_input(graph, node)
        grid = scores and grid_of(scores)
        if (
            not scores
            or not grid
            or grid.scale < _WARNING_STEP
            or -grid.low < _LOPSIDED * grid.high
        ):
            continue
        if masking := _masking(graph, scores, -grid.low):
            yield Fault(
                f"a mask of about {grid.low:.0f} makes softmax round its scores in steps of {grid.scale:.3g}",
                [masking, node],
                "error" if grid.scale >= _ERROR_STEP else "warning",
                {"help": "use a mask value of about -16, and quantize again"},
            )


def _softmax_input(graph: Mirror, node: Node) -> Node | None:
    """The quantizer has often taken the softmax apart already: `exp(x - amax(x))`."""
    if node.op in ("softmax", "log_softmax"):
        return graph.operand(node)
    if node.op != "exp":
        return None
    shifted = unquantized(graph, graph.operand(node))
    if shifted.op == "sub" and unquantized(
        graph, graph.operands(shifted)[-1], DATA_MOVEMENT
    ).op in ("amax", "max"):
        return graph.operand(shifted)
    return (
        graph.operand(node) if any(reader.op == "sum" for reader in _readers(graph, node)) else None
    )


def _readers(graph: Mirror, node: Node) -> list[Node]:
    return [
        reader for q in graph.users(node) for dq in graph.users(q) for reader in graph.users(dq)
    ]


def _masking(graph: Mirror, scores: Node, depth: float) -> Node | None:
    """The operator that brings in a value which alone spans most of the grid."""
    node = unquantized(
        graph, scores, DATA_MOVEMENT | {"mul", "div", "clamp", "clamp_min", "maximum", "max"}
    )
    if node.op.removesuffix("_") not in _MASKING or not output_grid(graph, node):
        return None
    if node.op.removesuffix("_") in ("where", "masked_fill"):
        return node
    reaches = [max(map(abs, ranges(graph)[name])) for name in node.inputs]
    return node if max(reaches) > depth / 2 else None
