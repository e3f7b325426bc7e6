"""Bounds on the real values of a quantized graph, from its scales and its operators."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ir.mirror import Mirror, Node, Ref
from ..ir.operators import DATA_MOVEMENT
from . import once
from .quantization import grid_of

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)

_RISING: dict[str, Callable[[float], float]] = {
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "hardsigmoid": lambda x: min(max(x / 6 + 0.5, 0), 1),
    "tanh": math.tanh,
    "erf": math.erf,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "exp": lambda x: math.exp(min(x, 700)),
}
_MAGNITUDES = bytes(min(byte, 256 - byte) for byte in range(256))
_BOUNDED = {"softmax": (0.0, 1.0), "sin": (-1.0, 1.0), "cos": (-1.0, 1.0)}


@once
def ranges(mirror: Mirror) -> dict[str, Range]:
    """Every value's range, before the rounding that its own quantization does to it."""
    found: dict[str, Range] = {}
    for node in mirror.nodes:
        low, high = _computed(mirror, node, found)
        if grid := grid_of(node):
            low, high = max(low, grid.low), min(high, grid.high)
        found[node.name] = (low, high) if low <= high else UNBOUNDED
    return found


def _computed(mirror: Mirror, node: Node, found: dict[str, Range]) -> Range:
    op = node.op.removesuffix("_")
    operands = [_operand(value, found) for value in node.args.values()]
    if op in _BOUNDED or is_normalization(mirror, node):
        return _BOUNDED.get(op, (0.0, 1.0))
    if op in ("full", "full_like") and len(operands) > 1:
        return operands[1]
    if not node.inputs:
        return UNBOUNDED
    if op == "dequantize" and (scalar := stored_scalar(mirror, node)) is not None:
        return scalar, scalar
    low, high = found[node.inputs[0]]
    if op in _RISING:
        return _RISING[op](low), _RISING[op](high)
    if op in ("cat", "stack"):
        return min(found[n][0] for n in node.inputs), max(found[n][1] for n in node.inputs)
    if op in DATA_MOVEMENT or op in ("quantize", "dequantize"):
        return low, high
    if op in ("clamp", "clip", "hardtanh") and len(operands) == 3:
        return max(low, operands[1][0]), min(high, operands[2][1])
    if len(operands) != 2 or UNBOUNDED in operands:
        return UNBOUNDED
    combine = {"add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b}.get(
        op
    )
    corners = [combine(a, b) for a in operands[0] for b in operands[1]] if combine else UNBOUNDED
    return min(corners), max(corners)


def stored_scalar(mirror: Mirror, dequantize: Node) -> float | None:
    """The quantizer turns a number in the model into a stored tensor with one element."""
    stored, grid = mirror.operand(dequantize), grid_of(dequantize)
    data = stored.read() if grid and stored.read and stored.elements == 1 else None
    if grid is None or data is None:
        return None
    integer = int.from_bytes(data, "little", signed=stored.dtype != "uint8")
    return (integer - grid.zero_point) * grid.scale


def spread_of_weighted(mirror: Mirror, node: Node) -> float | None:
    """How far any one channel of a linear layer or a convolution can vary. Reads its weights."""
    if node.op not in ("linear", "conv1d", "conv2d") or len(node.inputs) < 2:
        return None
    data, weight = mirror.operands(node)[:2]
    stored = mirror.operands(weight) if weight.op == "dequantize" else []
    raw = [part.read() if part.read else None for part in stored[:2]]
    if not raw or None in raw or stored[0].dtype != "int8" or not grid_of(data):
        return None
    rows = (stored[0].shape or (1,))[0]
    magnitudes = (raw[0] or b"").translate(_MAGNITUDES)
    if grid := grid_of(weight):
        scales = [grid.scale]
    else:
        scales = list(memoryview(raw[1] or b"").cast("f" if stored[1].dtype == "float32" else "d"))
    if not isinstance(rows, int) or len(scales) not in (1, rows):
        return None
    width = len(magnitudes) // rows
    gains = (
        sum(magnitudes[i * width : (i + 1) * width]) * scales[i % len(scales)] for i in range(rows)
    )
    low, high = ranges(mirror)[data.name]
    return max(gains) * (high - low)


def _operand(value: object, found: dict[str, Range]) -> Range:
    if isinstance(value, Ref):
        return found[value.name]
    return (float(value), float(value)) if isinstance(value, int | float) else UNBOUNDED


def unquantized(mirror: Mirror, node: Node, through: frozenset[str] = frozenset()) -> Node:
    """The operator whose result a value is, behind Q/DQ nodes and the operators in `through`."""
    while node.inputs and (node.op in ("quantize", "dequantize") or node.op in through):
        node = mirror.operand(node)
    return node


def is_normalization(mirror: Mirror, node: Node) -> bool:
    """Whether this is the last step of a decomposed softmax: `e * reciprocal(sum(e))`."""
    if node.op != "mul" or len(node.inputs) != 2:
        return False
    numerator, factor = (unquantized(mirror, operand) for operand in mirror.operands(node))
    if numerator.op != "exp" or factor.op != "reciprocal":
        return False
    return unquantized(mirror, factor, frozenset({"reciprocal", "sum"})) is numerator


def behind_moves(mirror: Mirror, node: Node) -> Node:
    """The one tensor that a value's elements were taken from."""
    while node.op in DATA_MOVEMENT and len(node.inputs) == 1:
        node = mirror.operand(node)
    return node
