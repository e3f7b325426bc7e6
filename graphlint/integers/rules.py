"""What each function does to fingerprints."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..ir.scale import Scale
from . import images, indexing, maxima, parts, ranges, roundings, sums
from . import primitives as on
from .fingerprints import Algebra, Bounds, Fingerprints, Rule, fields
from .kinds import CONSTANT
from .primitives import Values
from .scaling import scaled, shifted_right
from .tables import elementwise

RULES: dict[Any, Rule] = {
    np.clip: ranges.clipped,
    on.within: ranges.required,
    on.wrapped: parts.in_type,
    on.rounded: roundings.rounding,
    on.convolved: sums.convolution,
    on.matmul: sums.product,
    on.gathered: indexing.gather,
    on.scattered: indexing.scatter,
    np.argmax: indexing.argmax,
    np.max: maxima.maximum,
    np.maximum: maxima.larger,
    np.minimum: lambda _, a, b: -np.maximum(-a, -b),
    images.largest: maxima.pool,
    np.negative: lambda _, x: x * -1,
    np.invert: lambda _, x: -1 - x,
}


def _beyond_tables(*functions: Any) -> Callable[[Rule], Rule]:
    """Gives elementwise functions their rule for the elements that no table can hold."""

    def register(rule: Rule) -> Rule:
        for function in functions:
            RULES[function] = partial(_elementwise, function, rule)
        return rule

    return register


def _elementwise(
    function: Any, rule: Rule, algebra: Algebra, *operands: Values, **options: Any
) -> Values:
    if function in (np.add, np.subtract) and isinstance(operands[1], int) and not operands[1]:
        return operands[0]
    otherwise = partial(rule, algebra, function, **options)
    return elementwise(algebra, function, operands, otherwise, **options)


def _opaque(algebra: Algebra, name: Any, bounds: Bounds, *operands: Values) -> Values:
    """Known by nothing but its name and its operands."""
    core = algebra.field.hashed(algebra.field.name(name), *map(algebra.residues, operands))
    return algebra.wide(core, bounds)


@_beyond_tables(np.add, np.subtract)
def _sum(algebra: Algebra, function: Any, a: Values, b: Values) -> Values:
    own, other = algebra.bounds(a), algebra.bounds(b)
    low, high = other[:2] if function is np.add else (-other.high, -other.low)
    core = algebra.field.plus(algebra.residues(a), algebra.residues(b), function)
    return algebra.wide(core, Bounds(own.low + low, own.high + high, min(own.zeros, other.zeros)))


@_beyond_tables(np.multiply)
def _product(algebra: Algebra, _: Any, a: Values, b: Values) -> Values:
    own, other = algebra.bounds(a), algebra.bounds(b)
    ends = [x * y for x in own[:2] for y in other[:2]]
    core = algebra.field.times(algebra.residues(a), algebra.residues(b))
    result = algebra.wide(core, Bounds(min(ends), max(ends), own.zeros + other.zeros))
    for core, kind in map(fields, (a, b)):
        if not kind.all() and (is_zero := (kind == CONSTANT) & (core == 0)).any():
            result = algebra.where(is_zero, np.asarray(0), result)
    return result


@_beyond_tables(np.equal, np.not_equal, np.greater, np.greater_equal, np.less)
def _comparison(algebra: Algebra, function: Any, a: Values, b: Values) -> Values:
    return function(np.clip(a - b, -1, 1), 0)


@_beyond_tables(np.where)
def _choice(algebra: Algebra, _: Any, picks: Values, a: Values, b: Values) -> Values:
    return a * picks + b * (1 - picks)


@_beyond_tables(np.bitwise_and, np.bitwise_or, np.bitwise_xor)
def _bitwise(algebra: Algebra, function: Any, a: Values, b: Values) -> Values:
    """The range is that of a type, since closer bounds could differ between the two programs."""
    field, reach = (
        algebra.field,
        max(max(~low, high) for low, high, _ in map(algebra.bounds, (a, b))),
    )
    bits = next(bits for bits in (0, 7, 15, 31, 63) if reach.bit_length() <= bits)
    both = sum(field.hashed(field.name("operand"), algebra.residues(x)) for x in (a, b))
    return algebra.atom(
        field.hashed(field.name(function.__name__, bits), both), -(2**bits), 2**bits - 1
    )


@_beyond_tables(np.absolute, on.divided)
def _no_larger(algebra: Algebra, function: Any, *operands: Values) -> Values:
    low, high, _ = algebra.bounds(operands[0])
    reach = max(-low, high)
    bounds = Bounds(0 if function is np.absolute else -reach, reach)
    return _opaque(algebra, function.__name__, bounds, *operands)


@_beyond_tables(on.bit_length)
def _bit_length(algebra: Algebra, _: Any, x: Values) -> Values:
    return np.clip(_opaque(algebra, "bit length", Bounds(0, 32), x), 0, 32)


@_beyond_tables(on.looked_up)
def _entry(algebra: Algebra, _: Any, x: Values, entries: bytes, dtype: str) -> Values:
    last = len(entries) // np.dtype(dtype).itemsize - 1
    index = algebra.tensor(algebra.residues(x), algebra.kinds.ramp(0, last))
    return on.looked_up(index, entries=entries, dtype=dtype)


@_beyond_tables(np.left_shift)
def _shifted_left(algebra: Algebra, _: Any, x: Values, bits: Values) -> Values:
    if isinstance(bits, Fingerprints) or np.max(bits) > 62:
        return _opaque(algebra, "left", Bounds(1 - 2**63, 2**63 - 1), x, bits)
    return x * (np.int64(1) << bits)


def _shifted_right(algebra: Algebra, x: Values, bits: Values, rounding: str) -> Values:
    if not isinstance(bits, Fingerprints):
        return scaled(
            np.broadcast_to(x, np.broadcast_shapes(x.shape, np.shape(bits))),
            Scale(1, bits, rounding),
        )

    def wide(x: Values, bits: Values) -> Values:
        low, high, _ = algebra.bounds(x)
        return _opaque(algebra, ("right", rounding), Bounds(min(low, 0), max(high, 0)), x, bits)

    return elementwise(algebra, shifted_right, (x, bits), wide, rounding=rounding)


RULES[shifted_right] = _shifted_right
