"""Real values that are a sum of integer tensors, each times a real gain, to within an error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined
from .fingerprints import Fingerprints, compact, widened
from .primitives import Array, Values

#: What float64 may have lost of a number that is meant to be whole.
_NOISE = 1e-12


class Term(NamedTuple):
    values: Values
    gain: Array


@dataclass(frozen=True, eq=False)
class Linear:
    """All parts broadcast against each other. The true value is at most `error` away."""

    terms: tuple[Term, ...]
    offset: Array = field(default_factory=lambda: np.zeros(()))
    error: Array = field(default_factory=lambda: np.zeros(()))

    @staticmethod
    def of(values: Values, gain: Any = 1.0) -> Linear:
        return Linear((Term(values, np.asarray(gain, float)),))

    @staticmethod
    def number(value: Any) -> Linear:
        return Linear((), np.asarray(value, float))

    @property
    def numbers(self) -> list[Array]:
        """The gains, the offset and the error."""
        return [*(term.gain for term in self.terms), self.offset, self.error]

    @property
    def shape(self) -> tuple[int, ...]:
        parts = (*(term.values for term in self.terms), *self.numbers)
        return np.broadcast_shapes(*map(np.shape, parts))

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(term.values, Fingerprints) for term in self.terms)

    @property
    def is_identity(self) -> bool:
        gains = [term.gain for term in self.terms]
        return len(gains) == 1 and np.allclose(gains[0], 1) and np.allclose(self.offset, 0)

    @property
    def value(self) -> Array:
        """Of one that is constant."""
        return self.plus(Linear(())).offset

    def plus(self, other: Linear) -> Linear:
        offset, terms = self.offset + other.offset, []
        for term in (*self.terms, *other.terms):
            if isinstance(term.values, Fingerprints):
                terms.append(term)
            else:
                offset = offset + term.values * term.gain
        return Linear(tuple(terms), np.asarray(offset), np.asarray(self.error + other.error))

    def affine(self, gain: Any = 1.0, offset: Any = 0.0, error: Any = 0.0) -> Linear:
        """`self * gain + offset`, with this much more error."""
        terms = tuple(Term(values, np.asarray(own * gain)) for values, own in self.terms)
        grown = self.error * abs(gain) + error if self.error.any() else error
        return Linear(terms, np.asarray(self.offset * gain + offset), np.asarray(grown, float))

    def times(self, other: Linear) -> Linear:
        for factor, rest in ((other, self), (self, other)):
            if factor.is_constant:
                return rest.affine(factor.value)
        (a, unit_a), (b, unit_b) = self.in_units(), other.in_units()
        return Linear.of(a * b, unit_a * unit_b)

    def moved(self, move: Callable[[Values], Values]) -> Linear:
        def whole(part: Values) -> Values:
            return move(np.broadcast_to(part, self.shape))

        def number(part: Array) -> Array:
            return part.reshape(()) if part.size == 1 else compact(whole(part))

        terms = tuple(Term(whole(values), number(gain)) for values, gain in self.terms)
        return Linear(terms, number(self.offset), number(self.error))

    def bounds(self) -> tuple[Array, Array]:
        low, high = self.offset - self.error, self.offset + self.error
        for values, gain in self.terms:
            ends = [gain * end for end in _ends(values)]
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        return low, high

    def is_whole(self, share: float, distance: float) -> bool:
        """Whether each gain is within a share of a whole number, and the offset within a distance."""
        *gains, offset, _ = self.numbers
        return all(
            (abs(gain - gain.round()) <= share * abs(gain)).all() for gain in gains
        ) and bool((abs(offset - offset.round()) <= distance + share * abs(offset)).all())

    def distance_to_whole(self) -> float:
        """How far the true value can be from `whole()`."""
        terms = tuple(Term(values, gain - gain.round()) for values, gain in self.terms)
        low, high = Linear(terms, self.offset - self.offset.round(), self.error).bounds()
        return float(max(-low.min(), high.max()))

    def whole(self) -> Values:
        """The integers that this is with its gains and its offset rounded."""
        *gains, offset = (compact(part.round().astype(np.int64)) for part in self.numbers[:-1])
        is_uniform = len(gains) == 1 and gains[0].size == offset.size == 1
        parts = []
        for (values, _), gain in zip(self.terms, gains):
            # A table for each constant would be slow, and nothing is known by them.
            values = values if is_uniform else widened(values)
            parts.append(values if (gain == 1).all() else values * gain)
        total = reduce(np.add, [*parts, offset] if offset.any() or not parts else parts)
        return total if np.shape(total) == self.shape else np.broadcast_to(total, self.shape)

    def in_units(self) -> tuple[Values, Array]:
        """As integers, and what one of them stands for."""
        unit = compact(self.terms[0].gain) if self.terms else np.ones(())
        return self.affine(1 / unit).as_integers(), unit

    def as_integers(self) -> Values:
        if self.error.any() or not self.is_whole(_NOISE, _NOISE):
            raise Declined("an operand is not a quantized tensor")
        return self.whole()


def _ends(values: Values) -> tuple[Any, Any]:
    return (
        values.algebra.bounds(values)[:2] if isinstance(values, Fingerprints) else (values, values)
    )
