"""Which rounded values of an integer program are near enough to which real ones.

The integer program runs first, and each result of a rounding gets a new fingerprint, made of its
operands', its gains and its offset. The real program then looks for roundings of the same operands.
If their numbers are near its own, it takes those in their place, and so comes to the same fingerprint.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from ..errors import Declined
from .fingerprints import Algebra, Bounds, compact, distinct
from .linear import Linear, Term
from .primitives import Array, Values

#: How much more than half a step a result may be from the real one.
MARGIN = 0.01
#: The share by which a scale may be off. float32 loses a sixteenth of it.
PRECISION = 2**-20
#: The same for a sum of 48 bits, whose multiplier has only 15.
LONG_SUM_PRECISION = 2**-15 + PRECISION
#: The filter for keys has this many places for each sample.
_SPARSENESS = 64
_OTHER_OPERANDS = "its TOSA operators have other operands or constants"


class Requantizings:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        #: By the number of terms, for one element of each channel: its key, and its numbers.
        self._samples: dict[int, list[Array]] = {}

    def made(self, x: Linear) -> Values:
        """The integer that a program has computed, of which `x` is all that is known."""
        # Two ways to round one value must not be told apart, since either may serve for it.
        x = replace(x, error=np.asarray(np.maximum(x.error, 0.5 + MARGIN / 2)))
        residues = [self.algebra.residues(term.values) for term in x.terms]
        *numbers, keys = np.broadcast_arrays(*map(compact, x.numbers), self._keys(residues))
        first = tuple(slice(None if any(n.strides[i] for n in numbers) else 1) for i in range(keys.ndim))  # fmt: skip
        rows = np.stack([part[first].ravel() for part in (keys, *numbers)], 1)
        rows[:, 1:-2].sort()
        self._samples.setdefault(len(x.terms), []).append(rows)
        return self._fingerprints(x, residues)

    def nearest(self, exact: Linear, precision: float) -> Values:
        """What the integer program has for a real value. Raises Declined if it has nothing near."""
        residues = [self.algebra.residues(term.values) for term in exact.terms]
        bits = (compact(number).view(np.int64) for number in exact.numbers[:-1])
        distinct_rows, row_of = distinct(*bits)
        rows = np.array(distinct_rows).view(float)
        order = rows[:, :-1].argsort()
        rows[:, :-1].sort()
        theirs = self._best(self._keys(residues), row_of, rows, precision)
        np.put_along_axis(theirs[:, :-2], order, theirs[:, :-2].copy(), 1)
        *gains, offset, error = (column[row_of] for column in theirs.T)
        terms = tuple(Term(term.values, gain) for term, gain in zip(exact.terms, gains))
        return self._fingerprints(Linear(terms, offset, error), residues)

    def _keys(self, residues: list[Array]) -> Array:
        """Equal for equal operands, in any order."""
        return reduce(self.algebra.field.plus, residues)

    def _fingerprints(self, x: Linear, residues: list[Array]) -> Values:
        if x.is_whole(PRECISION, MARGIN) and x.distance_to_whole() < 1:
            return x.whole()
        field = self.algebra.field
        *gains, offset, error = (compact(np.asarray(n)).view(np.int64) for n in x.numbers)
        name = field.hashed(field.name("rounded"), offset, error)
        cores = [field.hashed(field.hashed(name, gain), own) for gain, own in zip(gains, residues)]
        core = cores[0] if len(cores) == 1 else field.hashed(name, reduce(np.add, cores))
        low, high = x.bounds()
        bounds = Bounds(math.floor(low.min()), math.ceil(high.max()))
        return self.algebra.wide(np.broadcast_to(core, x.shape), bounds)

    def _best(self, keys: Array, row_of: Array, rows: Array, precision: float) -> Array:
        """For each row of gains and offset, those of the nearest rounding, and its error."""
        if (count := rows.shape[1] - 1) not in self._index:
            raise Declined(_OTHER_OPERANDS)
        samples, places, is_sampled = self._index[count]
        keys, row_of = np.broadcast_arrays(keys, row_of)
        hits = np.nonzero(np.atleast_1d(is_sampled[keys & len(is_sampled) - 1]))
        keys, own = np.atleast_1d(keys)[hits], np.atleast_1d(row_of)[hits]
        after = np.searchsorted(places, _place(keys, rows[own]))
        beside = np.concatenate([after - 1, after]).clip(0, len(samples) - 1)
        is_same = samples[beside, 0] == np.tile(keys, 2)
        found, own = samples[beside[is_same], 1:], np.tile(own, 2)[is_same]
        scale, distance = _faults(found, rows[own], precision)
        ranked = np.lexsort((abs(_score(found[:, :-1]) - _score(rows[own])), scale + distance, own))
        best = ranked[np.unique(own[ranked], return_index=True)[1]]
        if len(best) < len(rows):
            raise Declined(_OTHER_OPERANDS)
        if scale[best].any():
            raise Declined(f"its scale in TOSA is {100 * scale[best].max():.2g}% off")
        if distance[best].any():
            raise Declined(f"its result in TOSA may be {distance[best].max():.2f} steps off")
        return found[best]

    @cached_property
    def _index(self) -> dict[int, tuple[Array, Array, Array]]:
        """The samples in order, their places in it, and a quick test for keys that are none of theirs."""
        index = {}
        for count, parts in self._samples.items():
            samples = np.concatenate(parts)
            is_sampled = np.zeros(1 << (len(samples) * _SPARSENESS).bit_length(), bool)
            order = (places := _place(samples[:, 0], samples[:, 1:-1])).argsort()
            is_sampled[samples[:, 0].astype(np.int64) & len(is_sampled) - 1] = True
            index[count] = samples[order], places[order], is_sampled
        return index


def _score(rows: Array) -> Array:
    """The value for some operands, by which alike gains and offsets come to lie side by side."""
    score: Array = rows[:, :-1].sum(1) * 1000 * math.pi + rows[:, -1]
    return score


def _place(keys: Array, rows: Array) -> Array:
    """Complex numbers sort by their real part first, and a key fits in one."""
    return keys + 1j * _score(rows)


def _faults(theirs: Array, real: Array, precision: float) -> tuple[Array, Array]:
    """The share by which a scale is off, and the distance in steps. Each is 0 where it is allowed."""
    gains, wanted = theirs[:, :-2], real[:, :-1]
    scale = abs(np.divide(gains, wanted, out=(gains == 0) * 1.0, where=wanted != 0) - 1).max(1)
    distance = theirs[:, -1] + abs(theirs[:, -2] - real[:, -1])
    is_far = distance > 0.5 + MARGIN + PRECISION * abs(real[:, -1])
    return np.where(scale > precision, scale, 0), np.where(is_far, distance, 0)
