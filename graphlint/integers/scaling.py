"""Multiplying by a fraction, in each way of rounding that TOSA and the NPUs have."""

from __future__ import annotations

import numpy as np

from ..ir.scale import Scale
from .primitives import Array, Values, primitive, rounded


def scaled(values: Values, scale: Scale) -> Values:
    multiplier, shift, rounding, early = scale
    dropped = ~(np.int64(-1) << shift)
    if not np.any(multiplier & dropped):
        factor = multiplier >> shift
        return values if np.ndim(factor) == 0 and factor == 1 else values * factor
    up = down = 0 if rounding in ("floor", "to_zero") else dropped - (dropped >> 1)
    if rounding == "to_zero":
        down = dropped
    elif rounding == "symmetric":
        down = dropped >> 1
    elif rounding.startswith("double"):
        first = (shift > 31 - early) * np.int64((1 << 30) >> early)
        if np.any(first):
            up, down = up + first, up + (first if rounding == "double_up" else -first)
    return rounded(values, multiplier, shift, up, down)


@primitive
def shifted_right(values: Values, bits: Values, *, rounding: str) -> Values:
    return scaled(values + 0 * bits, Scale(1, bits, rounding))


def reciprocal(counts: Array) -> Scale:
    """How TOSA and the NPUs divide by the number of pixels in a window."""
    bits = np.ceil(np.log2(counts)).astype(np.int64)
    return Scale((((1 << 30) + 1) << bits) // counts, 30 + bits)
