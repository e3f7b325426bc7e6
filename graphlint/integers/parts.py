"""The bytes of an element, and the element from its bytes. Vela moves wide tensors as narrow ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .fingerprints import Algebra, Bounds, Fingerprints, distinct, fields
from .primitives import Array, Values, wrapped
from .ranges import is_known_within, narrowed
from .tables import elementwise


class _Part(NamedTuple):
    """The origin of a core that stands for some bytes of a wide element."""

    whole: int
    position: int
    width: int


def in_type(algebra: Algebra, x: Fingerprints, dtype: str) -> Values:
    limits, width = np.iinfo(dtype), int(dtype[1])
    if width > 2 and is_known_within(algebra, x, limits.min, limits.max):
        bounds = algebra.bounds(x)
        fits = limits.min <= bounds.low and bounds.high <= limits.max
        return x if fits else narrowed(algebra, x, limits.min, limits.max)

    def wide(x: Values) -> Values:
        if width <= 2:
            return wrapped(part(algebra, x, 0, width), dtype=dtype)
        core = algebra.field.hashed(algebra.field.name(dtype), algebra.residues(x))
        return algebra.wide(core, Bounds(limits.min, limits.max))

    return elementwise(algebra, wrapped, (x,), wide, dtype=dtype)


def _part(values: Array, position: int, width: int) -> Array:
    return values >> 8 * position & (1 << 8 * width) - 1


def part(algebra: Algebra, x: Values, position: int, width: int) -> Values:
    """One or two bytes, without a sign."""

    def wide(x: Values) -> Values:
        wholes, numbers = distinct(fields(x)[1])
        kinds = [
            algebra.kinds.ramp(0, 256**width - 1, origin=_Part(whole, position, width))
            for (whole,) in wholes
        ]
        core = algebra.field.times(algebra.residues(x), _factor(algebra, position, width))
        return algebra.tensor(core, np.array(kinds)[numbers])

    return elementwise(algebra, _part, (x,), wide, position=position, width=width)


def _factor(algebra: Algebra, position: int, width: int) -> int:
    """It gives each part a core of its own, from which the whole can be had back.

    An offset would not do: the byte of `x + 1` would get the core of the byte of `x`, plus one.
    """
    return algebra.field.name("part", position, width) % (algebra.field.prime - 1) + 1


def from_bytes(algebra: Algebra, pieces: Sequence[Values], dtype: str) -> Values:
    """The lowest byte comes first."""
    if len(pieces) == 1:
        return wrapped(pieces[0], dtype=dtype)
    half = len(pieces) // 2
    low = from_bytes(algebra, pieces[:half], f"u{half}")
    high = from_bytes(algebra, pieces[half:], f"i{half}")
    return wrapped(_joined(algebra, low, high, half), dtype=dtype)


def _sum(low: Values, high: Values, width: int) -> Values:
    return low + high * 256**width


def _joined(algebra: Algebra, low: Values, high: Values, width: int) -> Values:
    """Right in its lowest `2 * width` bytes."""
    result = elementwise(
        algebra, _sum, (low, high), partial(_sum, width=width), fuses=True, width=width
    )
    core, kind = fields(low)
    for (own,) in distinct(kind)[0]:
        origin = algebra.kinds.origins[own]
        if not isinstance(origin, _Part) or origin.width != width or origin.position % (2 * width):
            continue
        if algebra.kinds.size[origin.whole] or (width == 2 and origin.position):
            continue
        at = origin.position
        inverse = pow(_factor(algebra, at, width), -1, algebra.field.prime)
        whole = algebra.tensor(algebra.field.times(core, inverse), origin.whole)
        upper = wrapped(part(algebra, whole, at + width, width), dtype=f"i{width}")
        is_whole = _are_equal(algebra, low, part(algebra, whole, at, width)) & _are_equal(
            algebra, high, upper
        )
        both = whole if width == 2 else part(algebra, whole, at, 2)
        result = algebra.where(is_whole & (kind == own), both, result)
    return result


def _are_equal(algebra: Algebra, a: Values, b: Values) -> Array:
    return np.equal(algebra.residues(a), algebra.residues(b))
