"""Clamps, and ranges that a program needs its values to lie in.

TOSA defines no result where an int32 overflows or an index leaves its table. So the first program
of a proof may take such a range for granted, and the second may rely on it for the same values.
"""

from __future__ import annotations

import numpy as np

from ..errors import Declined
from .fingerprints import Algebra, Bounds, Fingerprints
from .kinds import LONGEST
from .primitives import Array, Values, within
from .tables import elementwise


def clipped(algebra: Algebra, x: Fingerprints, low: int, high: int) -> Values:
    """A clamp to 16 bits stays even where it cannot act: bounds differ between the two programs."""
    low, high = int(low), int(high)

    def wide(x: Values, *_: Values) -> Values:
        core = algebra.residues(x)
        if high - low < LONGEST:
            kind = algebra.kinds.ramp(low, high, start=low)
            return algebra.tensor(core, kind) if kind else np.full(core.shape, low)
        if is_known_within(algebra, x, low, high):
            return _with_bounds(algebra, x, low, high)
        name = algebra.field.name("clip", low, high)
        return algebra.wide(algebra.field.hashed(name, core), Bounds(low, high))

    return elementwise(algebra, np.clip, (x, low, high), wide)


def required(algebra: Algebra, x: Fingerprints, low: int, high: int, what: str) -> Values:
    if _fits(algebra, x, low, high) and high - low >= LONGEST:
        return x
    if algebra.is_first:
        within(x.constants, low=low, high=high, what=what)
        if (doubtful := _doubtful(algebra, x, low, high)).size:
            algebra.assumed.setdefault((low, high), []).append(doubtful)
    elif not is_known_within(algebra, x, low, high):
        raise Declined(f"there may be {what}")
    return narrowed(algebra, x, low, high)


def narrowed(algebra: Algebra, x: Fingerprints, low: int, high: int) -> Values:
    """For values that are known to lie in the range."""
    if high - low < LONGEST:
        return clipped(algebra, x, low, high)
    return elementwise(
        algebra, np.clip, (x, low, high), lambda x, *_: _with_bounds(algebra, x, low, high)
    )


def is_known_within(algebra: Algebra, x: Fingerprints, low: int, high: int) -> bool:
    if _fits(algebra, x, low, high):
        return True
    constants, doubtful = x.constants, _doubtful(algebra, x, low, high)
    for (least, most), residues in algebra.assumed.items():
        if low <= least and most <= high:
            residues[:] = [np.unique(np.concatenate(residues))] if len(residues) > 1 else residues
            found = residues[0].take(np.searchsorted(residues[0], doubtful), mode="clip")
            doubtful = doubtful[found != doubtful]
    return not doubtful.size and bool(((low <= constants) & (constants <= high)).all())


def _fits(algebra: Algebra, x: Values, low: int, high: int) -> bool:
    bounds = algebra.bounds(x)
    return low <= bounds.low and bounds.high <= high


def _doubtful(algebra: Algebra, x: Fingerprints, low: int, high: int) -> Array:
    """The fingerprints of the elements that are not constant and may leave the range, in order."""
    may_leave = (algebra.kinds.low[x.kind] < low) | (algebra.kinds.high[x.kind] > high)
    if not may_leave.any():
        return np.zeros(0, np.int64)
    return np.sort(algebra.residues(x)[np.broadcast_to(may_leave, x.shape)])


def _with_bounds(algebra: Algebra, x: Values, low: int, high: int) -> Values:
    known = algebra.bounds(x)
    if known.low > high or known.high < low:
        raise Declined("a value is always out of its range")
    bounds = Bounds(max(known.low, low), min(known.high, high), known.zeros)
    return algebra.wide(algebra.residues(x), bounds)
