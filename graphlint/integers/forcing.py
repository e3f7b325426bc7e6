"""Giving two programs the same values at tensors that they share, wherever each of them holds those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice, product
from typing import NamedTuple

import numpy as np

from .fingerprints import Algebra, fields
from .indexing import disputed_rows
from .kinds import CONSTANT, LONGEST
from .primitives import Array, Pair, Values

#: An int32 of the model's own mostly stays below this, so that the product of two does not overflow.
_WIDE = 2**14
_LARGE = [sign * 2**bits for bits in (15, 16, 20, 24, 30) for sign in (1, -1)]
_MOST_NUMBERS = 16
#: To finish a sweep, the trials may become this many times more.
_LONGER = 8
#: The first sweep of a range has at most this many values. In an int16 they are a table's points.
_POINTS = 512
#: How far values go from their usual ones, as a share of the way, and what share of them does.
_AMPLITUDES, _SHARES = (1, 1 / 4, 1 / 16, 1 / 2, 1 / 64), (1, 1 / 8, 1 / 64)
#: Puts forced values into a tensor that holds some of them.
Placing = Callable[[Sequence[Array], Array], Array]


class Range(NamedTuple):
    """For each element."""

    low: Array
    high: Array


class Forced:
    """Tensors whose elements are known by their fingerprints.

    An int32 is an index if there are `rows`. If not, it may be compared with these `numbers`.
    """

    def __init__(
        self, algebra: Algebra, tensors: Sequence[Values], rows: int, numbers: Sequence[int]
    ) -> None:
        self.algebra = algebra
        self._bounds = list(map(self._bounds_of, tensors))
        self.ranges = [
            _usual(own, (0, rows - 1) if rows else (-_WIDE, _WIDE)) for own in self._bounds
        ]
        near = [number + by for number in numbers[:_MOST_NUMBERS] for by in (0, 1, -1)]
        self._landmarks = [*near, *_LARGE] * any(_is_wide(own).any() for own in self._bounds)
        residues = np.concatenate([self._residues(tensor) for tensor in tensors])
        self._keys, self._places = np.unique(residues, return_index=True)

    def placing(self, tensor: Values) -> Placing | None:
        """None if the tensor has none of the elements."""
        residues = self._residues(tensor)
        found = np.searchsorted(self._keys, residues).clip(max=len(self._keys) - 1)
        if not len(own := np.flatnonzero((self._keys[found] == residues) & (residues >= 0))):
            return None
        sources = self._places[found[own]]

        def placed(forced: Sequence[Array], values: Array) -> Array:
            values = np.array(values, order="C")
            values.reshape(-1)[own] = np.concatenate([part.ravel() for part in forced])[sources]
            return values

        return placed

    def trials(self, usual: Sequence[Array], count: int) -> Iterator[list[Array]]:
        """Every other one goes on with a sweep of each range. Small tensors get more, to finish that."""
        random, disputed = np.random.default_rng(0), disputed_rows(self.algebra)
        sweeps = [_sweep(own, disputed, random) for own in self.ranges]
        for share, (draw, amplitude) in islice(cycle(product(_SHARES, _mixed())), count // 2):
            yield list(map(next, sweeps))
            trial = []
            for own, rest in zip(self.ranges, usual):
                moved = rest + np.round(amplitude * (draw(own, random) - rest)).astype(np.int64)
                is_moved = random.random(rest.shape) < share
                trial.append(np.asarray(np.where(is_moved, moved, rest).clip(*own)))
            yield trial
        for number in self._landmarks:
            pairs = zip(self._bounds, map(next, sweeps))
            yield [np.where(_is_wide(own), np.clip(number, *own), swept) for own, swept in pairs]
        needed = max(
            (min(int(own.high.max() - own.low.min()), _POINTS) + 4) // own.low.size + 1 for own in self.ranges
        )  # fmt: skip
        for _ in range(min(needed - count // 2, _LONGER * count)):
            yield list(map(next, sweeps))

    def _residues(self, tensor: Values) -> Array:
        """A constant has none."""
        residues = np.where(fields(tensor)[1] == CONSTANT, -1, self.algebra.residues(tensor))
        return residues.ravel()

    def _bounds_of(self, tensor: Values) -> Range:
        (core, kind), kinds = fields(tensor), self.algebra.kinds
        return Range(*(np.where(kind == CONSTANT, core, end[kind]) for end in (kinds.low, kinds.high)))  # fmt: skip


def _is_wide(bounds: Range) -> Array:
    return np.asarray(bounds.high - bounds.low >= LONGEST)


def _usual(bounds: Range, of_wide: Pair) -> Range:
    ends = zip(bounds, of_wide)
    return Range(*(np.where(_is_wide(bounds), np.clip(to, *bounds), end) for end, to in ends))


Draw = Callable[[Range, np.random.Generator], Array]


def _anywhere(own: Range, random: np.random.Generator) -> Array:
    return np.asarray(random.integers(*own, endpoint=True))


def _at_an_end(own: Range, random: np.random.Generator) -> Array:
    return np.where(random.random(own.low.shape) < 0.5, *own)


def _mostly_high(own: Range, random: np.random.Generator) -> Array:
    """Noise alone adds up to little."""
    return np.where(random.random(own.low.shape) < 0.9, own.high, _anywhere(own, random))


def _mostly_low(own: Range, random: np.random.Generator) -> Array:
    return np.where(random.random(own.low.shape) < 0.9, own.low, _anywhere(own, random))


def _mixed() -> list[tuple[Draw, float]]:
    """Each draw with each amplitude, in an order that has all of both early."""
    draws: list[Draw] = [_at_an_end, _anywhere, _mostly_high, _mostly_low]
    turns = range(len(draws) * len(_AMPLITUDES))
    return [(draws[turn % len(draws)], _AMPLITUDES[turn % len(_AMPLITUDES)]) for turn in turns]


def _sweep(own: Range, first: Array, random: np.random.Generator) -> Iterator[Array]:
    """These values and the ends, then evenly spaced ones, and then ever more in between."""
    low, high, size = int(own.low.min()), int(own.high.max()), own.low.size
    spacing = 1 << ((high - low) // _POINTS).bit_length()
    waiting = np.concatenate([first[(low <= first) & (first <= high)], [high, low]])
    shift = 0
    while True:
        while len(waiting) < size:
            points = np.arange(low + -low % spacing + shift, high + spacing, spacing)
            shift = int(random.integers(spacing))
            copies = np.tile(points, -(-size // len(points)))
            waiting = np.concatenate([waiting, random.permutation(copies)])
        drawn, waiting = random.permutation(waiting[:size]), waiting[size:]
        yield np.asarray(drawn.reshape(own.low.shape).clip(*own))
