"""The places where a quantized graph rounds, and the masks that make some of them coarse."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from . import once
from .islands import fuses
from .quantization import grid_of, output_grid
from .ranges import ranges, unquantized

#: The smallest scales that Arm's observers give by default.
SMALLEST_SCALES = {"int8": 2.0**-16, "int16": 2.0**-12}
_KEEP_VALUES = DATA_MOVEMENT | {"max_pool2d", "amax", "amin", "relu", "dropout"}
_MASKING = ("add", "sub", "where", "masked_fill", "minimum", "baddbmm")
#: How much further a grid must reach below zero than above it for a mask to be the cause.
_LOPSIDED = 4


@dataclass(frozen=True, eq=False)
class Rounding:
    """Quantize nodes on one grid, with only moves between them. The later ones change nothing."""

    nodes: list[Node]
    grid: Grid
    #: Those of them that no other comes before.
    first: list[Node]


@once
def roundings(mirror: Mirror) -> list[Rounding]:
    found: dict[str, Rounding] = {}
    for node in mirror.nodes:
        grid = grid_of(node) if node.op == "quantize" else None
        if not grid or any(user.op != "dequantize" for user in mirror.users(node)):
            continue
        sources = [mirror.operand(node)]
        for source in sources:
            sources += mirror.operands(source) if source.op in _KEEP_VALUES else []
        earlier = (found.get(s.inputs[0]) for s in sources if s.op == "dequantize")
        same = list(dict.fromkeys(r for r in earlier if r and r.grid == grid))
        whole = same[0] if same else Rounding([], grid, [node])
        whole.first.extend(member for other in same[1:] for member in other.first)
        joining = [*(member for other in same[1:] for member in other.nodes), node]
        whole.nodes.extend(joining)
        found |= {member.name: whole for member in joining}
    return list(dict.fromkeys(found.values()))


def operators_around(mirror: Mirror, rounding: Rounding) -> list[Node]:
    """The operators that make and read a rounded tensor, with those that are fused to them."""
    made = [mirror.operand(node) for node in rounding.nodes]
    for node in made:
        made += mirror.operands(node)[:1] if fuses(node) else []
    read = [r for q in rounding.nodes for real in mirror.users(q) for r in mirror.users(real)]
    for node in read:
        read += filter(fuses, mirror.users(node)) if node.op != "quantize" else ()
    return [
        n for n in dict.fromkeys(made + read) if n.op not in ("input", "quantize", "dequantize")
    ]


def is_at_minimum(grid: Grid) -> bool:
    return grid.scale == SMALLEST_SCALES.get(grid.dtype)


@once
def masked_scores(mirror: Mirror) -> list[tuple[Node, Node, Node]]:
    """For each softmax whose input's scale a mask has set: the masking, the input and the softmax."""
    found = []
    for node in mirror.nodes:
        scores = _softmax_input(mirror, node)
        grid = scores and grid_of(scores)
        if scores and grid and -grid.low >= _LOPSIDED * grid.high:
            masking = _masking(mirror, scores, -grid.low)
            found += [(masking, scores, node)] if masking else []
    return found


def _softmax_input(mirror: Mirror, node: Node) -> Node | None:
    """The quantizer has often taken the softmax apart already: `exp(x - amax(x))`."""
    if node.op in ("softmax", "log_softmax"):
        return mirror.operand(node)
    if node.op != "exp":
        return None
    shifted = unquantized(mirror, mirror.operand(node))
    if shifted.op == "sub" and unquantized(
        mirror, mirror.operands(shifted)[-1], DATA_MOVEMENT
    ).op in ("amax", "max"):
        return mirror.operand(shifted)
    return (
        mirror.operand(node)
        if any(reader.op == "sum" for reader in _readers(mirror, node))
        else None
    )


def _readers(mirror: Mirror, node: Node) -> list[Node]:
    return [
        reader for q in mirror.users(node) for dq in mirror.users(q) for reader in mirror.users(dq)
    ]


def _masking(mirror: Mirror, scores: Node, depth: float) -> Node | None:
    """The operator that brings in a value which alone spans most of the grid."""
    node = unquantized(
        mirror, scores, DATA_MOVEMENT | {"mul", "div", "clamp", "clamp_min", "maximum", "max"}
    )
    if node.op.removesuffix("_") not in _MASKING or not output_grid(mirror, node):
        return None
    if node.op.removesuffix("_") in ("where", "masked_fill"):
        return node
    reaches = [max(map(abs, ranges(mirror)[name])) for name in node.inputs]
    return node if max(reaches) > depth / 2 else None
