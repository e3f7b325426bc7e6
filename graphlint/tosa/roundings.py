"""An upper bound on the rounding error of a few TOSA operators."""

from __future__ import annotations

import math

import numpy as np

from ..ir.mirror import Constant, Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from .ops import array

_SINGLE_ROUND = 1
_PICKING = DATA_MOVEMENT | {
    "pad", "clamp", "max_pool2d", "maximum", "minimum", "reduce_max", "reduce_min", "gather", "scatter",
    "abs", "neg", "negate", "cast", "input", "const",
}  # fmt: skip
_SUMS = "conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "matmul", "reduce_sum", "resize"


def rounding_error(mirror: Mirror) -> float:
    """In steps of the first output. It is infinite where a rounded value goes into a product or a table."""
    errors = dict[str, float]()
    for node in mirror.nodes:
        operands = node.args.get("operands", ())
        errors[node.name] = _error(mirror, node, [errors[own.name] for own in operands])
    return errors[mirror.outputs[0].name]


def _error(mirror: Mirror, node: Node, operands: list[float]) -> float:
    largest = max(operands, default=0.0)
    if node.op in _PICKING or largest == math.inf:
        return largest
    if node.op in ("add", "sub"):
        return sum(operands)
    if node.op == "avg_pool2d":
        return largest + 0.5
    if node.op == "rescale" and node.args["rounding_mode"] == _SINGLE_ROUND:
        gains = _gains(node)
        return float(largest * gains.max() + 0.5 * (gains % 1).any()) if gains.size else math.inf
    if largest:
        return math.inf
    if node.op == "table" and node.dtype == "int32":
        # It gives the line between its points exactly, unless it is a piece of a finer table.
        return 0 if all(user.dtype == "int16" for user in mirror.users(node)) else math.inf
    if node.op == "table":
        return 0.5
    return 0 if node.op in _SUMS or (node.op == "mul" and _is_unshifted(node)) else math.inf


def _gains(node: Node) -> np.ndarray:
    """None of them if they are not constant."""
    parts = [node.args.get(key) for key in ("multiplier", "shift")]
    if not all(isinstance(part, Constant) for part in parts):
        return np.zeros(0)
    multiplier, shift = map(array, parts)
    return np.asarray(np.ldexp(multiplier.astype(float), -shift.astype(int)))


def _is_unshifted(node: Node) -> bool:
    return isinstance(shift := node.args["shift"], Constant) and not array(shift).any()
