"""A rounding is known by the exact fraction that it rounds down, whichever operation multiplied."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import numpy as np

from .fingerprints import Algebra, Bounds, Fingerprints, distinct
from .kinds import LONGEST, require_int64, zero_bits
from .primitives import Array, Values, rounded
from .tables import SHORT, elementwise

#: A multiplier, a shift, and the nudges above and below zero.
Rounding = tuple[int, ...]
#: More than this many are a layer's own scales, which Vela leaves as they are.
_MOST_RESPELLED = 16
#: A wide value that takes no more than this many is known by them, if nothing else has served.
_FEW_VALUES = 2**10
#: Multipliers are looked for among those within this share of an octave.
_NEAR = 2**-10


def rounding(algebra: Algebra, x: Fingerprints, *constants: Any) -> Values:
    """An int16 is known by its values only where that is quick, or nothing else has served."""
    bounds = algebra.bounds(x)
    if algebra.fuses and ((bounds.high - bounds.low) >> bounds.zeros) < _FEW_VALUES:
        x = _as_table(algebra, x, bounds)
    sizes = algebra.kinds.size[x.kind]
    if ((x.kind > 0) & ((sizes == 0) | (sizes > SHORT))).any():
        rows, numbers = distinct(*map(np.asarray, constants))
        if len(rows) <= _MOST_RESPELLED:
            respelled = np.array([_first_alike(algebra, row, *bounds[:2]) for row in rows])
            constants = tuple(column[numbers] for column in respelled.T)
        elif algebra.is_first:
            # The other program may take these a few channels at a time.
            algebra.memory.setdefault(_first_alike, {}).update(
                zip(map(_in_lowest_terms, rows), rows)
            )
    multiplier, shift, *_ = map(np.asarray, constants)
    is_exact = np.all(bounds.zeros + zero_bits(multiplier) >= shift)
    longest = LONGEST if is_exact or algebra.fuses else SHORT
    return elementwise(algebra, rounded, (x, *constants), lambda *v: _wide(algebra, *v), longest)


def _as_table(algebra: Algebra, x: Fingerprints, bounds: Bounds) -> Values:
    low, high, zeros = bounds
    if not (is_wide := (x.kind > 0) & (algebra.kinds.size[x.kind] == 0)).any():
        return x
    kind = algebra.kinds.table(
        np.arange(low >> zeros, (high >> zeros) + 1) << zeros, low >> zeros, None
    )
    table = algebra.tensor(algebra.field.halved(x.core, zeros), kind) if kind else x
    return algebra.where(is_wide, table, x)


def _first_alike(algebra: Algebra, own: Rounding, low: int, high: int) -> Rounding:
    """The earliest rounding that gives the same results. Vela divides by other fractions than TOSA."""
    if not own[0]:
        return own
    seen = algebra.memory.setdefault(rounded, {0: [(1, 0, 0, 0)]})
    taken = algebra.memory.setdefault(_first_alike, {})
    if (own, low, high) not in seen:
        place = round((math.log2(own[0]) - own[1]) / _NEAR)
        near = (other for at in (place - 1, place, place + 1) for other in seen.get(at, ()))
        # A part of a tensor has closer bounds, but must keep the spelling of the whole.
        others = chain([taken[key]] if (key := _in_lowest_terms(own)) in taken else [], near)
        seen[own, low, high] = next((o for o in others if _are_alike(own, o, low, high)), own)
        taken.setdefault(key, seen[own, low, high])
        if seen[own, low, high] not in seen.setdefault(place, []):
            seen[place].append(seen[own, low, high])
    first: Rounding = seen[own, low, high]
    return first


def _in_lowest_terms(own: Rounding) -> Rounding:
    """Vela drops a multiplier's trailing zeros."""
    multiplier, shift, up, down = map(int, own)
    common = math.gcd(multiplier, 1 << shift, up, down)
    return multiplier // common, shift - common.bit_length() + 1, up // common, down // common


def _are_alike(one: Rounding, other: Rounding, low: int, high: int) -> bool:
    """Both only rise, so it is enough to compare them on either side of each step of the one."""
    if one == other or max(-low, high) * max(one[0], other[0]) >= 2**61:
        return one == other

    def agree_at(*points: Any) -> bool:
        values = np.concatenate([[low, high, -1, 0], *points]).clip(low, high)
        return np.array_equal(rounded(values, *one), rounded(values, *other))

    def agree_on(results: Array) -> bool:
        multiplier, shift, *nudges = one
        steps = [-((nudge - (results << shift)) // multiplier) for nudge in nudges]
        return agree_at(*steps, *(step - 1 for step in steps))

    least, most = rounded(np.array([low, high]), *one)
    # Nearly all that differ do so at the last few steps.
    if not agree_on(np.arange(max(least, most - 8), most) + 1):
        return False
    if high - low <= 2 * LONGEST:
        return agree_at(np.arange(low, high + 1))
    return bool(most - least <= 2 * LONGEST) and agree_on(np.arange(least, most) + 1)


def _wide(algebra: Algebra, x: Values, *constants: Any) -> Values:
    multiplier, shift, up, down = np.broadcast_arrays(*constants)
    field, (low, high, zeros) = algebra.field, algebra.bounds(x)
    require_int64(max(-low, high) * int(multiplier.max()) + int(max(up.max(), down.max())))
    # What a nudge adds below the product's lowest bit changes nothing.
    unused = np.minimum(zeros + zero_bits(multiplier), shift)
    up, down = (nudge >> unused << unused for nudge in (up, down))
    factors = algebra.residues(x), field.halved(multiplier, shift)
    above, below = (field.halved(nudge, shift) for nudge in (up, down))
    names = np.where(
        up == down, field.name("floor"), field.hashed(field.name("floor"), above, below)
    )
    ends = low * multiplier + np.minimum(up, down), high * multiplier + np.maximum(up, down)
    bounds = Bounds(int((ends[0] >> shift).min()), int((ends[1] >> shift).max()))
    if (is_exact := (unused == shift) & (up == 0) & (down == 0)).all():
        core = field.times(*factors)
        bounds = bounds._replace(zeros=int((zeros + zero_bits(multiplier) - shift).min()))
    else:
        core = field.hashed_product(names, *factors, above)
        core = np.where(is_exact, field.times(*factors), core) if is_exact.any() else core
    result = algebra.wide(core, bounds)
    return result if multiplier.all() else algebra.where(multiplier == 0, np.asarray(0), result)
