"""Whether a few TOSA operators come within half a step of some real function, by their very form."""

from __future__ import annotations

import numpy as np

from ..ir.mirror import Constant, Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from .ops import array

#: What a rescale by this much rounds away is far below a step of its operand.
_FINE = 2**8
_SINGLE_ROUND = 1
_PICKING = DATA_MOVEMENT | {
    "pad", "clamp", "max_pool2d", "maximum", "minimum", "reduce_max", "reduce_min", "gather",
}  # fmt: skip
_EXACT = _PICKING | {
    "input", "const", "conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "matmul", "add", "sub",
    "reduce_sum", "abs", "neg", "negate", "resize", "cast", "scatter",
}  # fmt: skip


def rounds_only_last(mirror: Mirror) -> bool:
    """After a rounding its values may only be picked from and clamped."""
    rounded = set[str]()
    for node in mirror.nodes:
        gains = _gains(node)
        if not rounded.isdisjoint(node.inputs):
            if node.op not in _PICKING and not (gains == 1).all():
                return False
            rounded.add(node.name)
        elif node.op == "rescale" and node.args["rounding_mode"] != _SINGLE_ROUND:
            return False
        elif node.op == "table" and node.dtype == "int32":
            # It gives a line between its points, with seven bits to spare.
            if any(user.op != "rescale" or user.dtype != "int16" for user in mirror.users(node)):
                return False
        elif node.op in ("rescale", "avg_pool2d", "table"):
            if not ((gains % 1 == 0) | (gains >= _FINE)).all():
                rounded.add(node.name)
        elif node.op not in _EXACT and not (node.op == "mul" and _is_unshifted(node)):
            return False
    return True


def _gains(node: Node) -> np.ndarray:
    """NaN for all but a rescale."""
    parts = [node.args.get(key) for key in ("multiplier", "shift")]
    if node.op != "rescale" or not all(isinstance(part, Constant) for part in parts):
        return np.array(np.nan)
    multiplier, shift = map(array, parts)
    return np.asarray(np.ldexp(multiplier.astype(float), -shift.astype(int)))


def _is_unshifted(node: Node) -> bool:
    return isinstance(shift := node.args["shift"], Constant) and not array(shift).any()
