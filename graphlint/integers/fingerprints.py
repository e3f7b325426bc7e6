"""A tensor whose elements stand for expressions of a program's inputs.

An element is a *core* and a *kind*. The core is a polynomial of the inputs and of hashes, as its
value at a random point modulo a prime. The kind says how the element follows from the core.
Tensors that depend on no input at all are plain arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined
from .field import Field
from .kinds import CONSTANT, LONGEST, Kinds, zero_bits
from .primitives import Array, Pair, Symbolic, Values, padded, wrapped

Rule = Callable[..., Values]
MOVES = np.take, np.flip, np.tile, np.repeat, np.moveaxis, np.broadcast_to


class Bounds(NamedTuple):
    """What holds for all elements of a tensor."""

    low: int
    high: int
    zeros: int = 0


class Algebra:
    """What the two programs of one proof share. `rules` say what each function does to fingerprints."""

    def __init__(self, rules: Mapping[Any, Rule], fuses: bool, is_frugal: bool = False) -> None:
        self.rules, self.field = rules, Field()
        self.kinds = Kinds(self.field)
        #: Whether all that follows from one core alone is known by its values, at some cost.
        self.fuses = fuses
        #: Whether maxima take little time and memory, for which a proof may fail.
        self.is_frugal = is_frugal
        #: Gives the same values with cores that are equal for equal values.
        self.settled: Callable[[Values], Values] = lambda values: values
        #: While the first program runs, the ranges that it needs are taken to hold.
        self.is_first = True
        self.assumed: dict[Pair, list[Array]] = {}
        #: What the rules have worked out, under keys of their own.
        self.memory: dict[Any, Any] = {}

    def tensor(self, core: Any, kind: Any) -> Values:
        core, kind = np.asarray(core), np.asarray(kind, np.int32)
        kind = compact(kind.reshape((1,) * (core.ndim - kind.ndim) + kind.shape))
        return Fingerprints(self, core, kind) if kind.any() else core

    def wide(self, core: Array, bounds: Bounds) -> Values:
        return self.tensor(core, self.kinds.wide(*bounds))

    def atom(self, core: Array, low: int, high: int) -> Values:
        """Values of which nothing is known but their range. Equal cores mean equal values."""
        if low == high:
            return np.full(core.shape, low)
        if high - low < LONGEST:
            return self.tensor(core, self.kinds.ramp(low, high))
        return self.wide(core, Bounds(low, high))

    def unknown(self, shape: Sequence[int], low: int, high: int) -> Values:
        return self.atom(self.field.drawn(shape), low, high)

    def residues(self, values: Values) -> Array:
        """The fingerprints themselves. Equal ones mean equal values for all inputs."""
        field, kinds, values = self.field, self.kinds, self.settled(values)
        if not isinstance(values, Fingerprints):
            return field.reduced(np.asarray(values, np.int64))
        core, kind = values.core, values.kind_but_constants
        if not (is_table := kinds.size[kind] > 0).any():
            return core if values.kind.all() else field.reduced(core)
        gain = np.where(is_table, kinds.gain[kind], 1)
        hashes = field.scaled_hash(
            kinds.name[kind], core, kinds.start[kind], gain, kinds.first[kind]
        )
        if not (is_hashed := is_table & (values.kind != CONSTANT)).all():
            others = places(~is_hashed, values.shape)
            hashes[others] = field.reduced(core[others])
        return hashes

    def bounds(self, values: Values) -> Bounds:
        if not isinstance(values, Fingerprints):
            numbers = np.asarray(values, np.int64)
            bits = int(np.bitwise_or.reduce(numbers, None))
            return Bounds(int(numbers.min()), int(numbers.max()), zero_bits(bits))
        kind, kinds = values.kind_but_constants, self.kinds
        parts = [(kinds.low[kind].min(), kinds.high[kind].max(), kinds.zeros[kind].min())]
        if not values.kind.all():
            parts.append(self.bounds(values.constants))
        lows, highs, zeros = zip(*parts)
        return Bounds(int(min(lows)), int(max(highs)), int(min(zeros)))

    def where(self, picks: Any, a: Values, b: Values) -> Values:
        """For `picks` that are constant."""
        if np.all(picks) and np.shape(a) == np.broadcast_shapes(*map(np.shape, (picks, a, b))):
            return a
        cores, kinds = zip(fields(a), fields(b))
        return self.tensor(np.where(picks, *cores), np.where(picks, *kinds))


class Fingerprints(Symbolic):
    """`kind` has the size 1 along each axis where it does not change, which is most of them."""

    def __init__(self, algebra: Algebra, core: Array, kind: Array) -> None:
        self.algebra, self.core, self.kind = algebra, core, kind
        self.shape, self.ndim, self.size = core.shape, core.ndim, core.size

    def apply(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if function is np.shape:
            return self.shape
        if function in MOVES:
            return self.moved(lambda field: function(field, *args[1:], **options))
        if function in (np.concatenate, np.stack):
            return self._joined(lambda fields: function(fields, *args[1:], **options), args[0])
        if function is padded:
            return self._padded(**options)
        if function not in self.algebra.rules:
            raise Declined(f"{function.__name__} has no fingerprint")
        return self.algebra.rules[function](self.algebra, *args, **options)

    @cached_property
    def kind_but_constants(self) -> Array:
        """`kind`, or a single one where all others are constants, as in a padded image."""
        one = self.kind.max(keepdims=True) if self.kind.ndim else self.kind
        return one if ((self.kind == one) | (self.kind == CONSTANT)).all() else self.kind

    @property
    def is_wide(self) -> bool:
        """Whether all elements are of one kind, which is no table."""
        return self.kind.size == 1 and not self.algebra.kinds.size[self.kind.item()]

    @property
    def constants(self) -> Array:
        """The elements that depend on no input."""
        values: Array = self.core[places(self.kind == CONSTANT, self.shape)]
        return values

    def moved(self, move: Callable[[Array], Array]) -> Values:
        if self.kind.size == 1:
            return self.algebra.tensor(move(self.core), self.kind.item())
        return self.algebra.tensor(move(self.core), move(np.broadcast_to(self.kind, self.shape)))

    def __getitem__(self, index: Any) -> Values:
        return self.moved(lambda field: field[index])

    def __len__(self) -> int:
        return len(self.core)

    def reshape(self, shape: Sequence[int]) -> Values:
        return self.moved(lambda field: field.reshape(shape))

    def transpose(self, order: Sequence[int]) -> Values:
        return self.moved(lambda field: field.transpose(order))

    def astype(self, dtype: Any) -> Values:
        return self if np.dtype(dtype) == np.int64 else wrapped(self, dtype=np.dtype(dtype).str[1:])

    def _joined(self, join: Callable[[list[Array]], Array], parts: Sequence[Values]) -> Values:
        cores, kinds = zip(*map(fields, parts))
        if all(kind.size == 1 and kind.item() == kinds[0].flat[0] for kind in kinds):
            return self.algebra.tensor(join(list(cores)), kinds[0].item())
        whole = [np.broadcast_to(kind, core.shape) for core, kind in zip(cores, kinds)]
        return self.algebra.tensor(join(list(cores)), join(whole))

    def _padded(self, widths: Sequence[Pair], fill: int) -> Values:
        grows = [False] * (self.ndim - len(widths)) + list(map(any, widths))
        sizes = [whole if it else own for it, whole, own in zip(grows, self.shape, self.kind.shape)]
        kind = padded(np.broadcast_to(self.kind, sizes), widths=widths, fill=CONSTANT)
        return self.algebra.tensor(padded(self.core, widths=widths, fill=fill), kind)


def fields(values: Values) -> tuple[Array, Array]:
    """The cores and the kinds, of constants too."""
    if isinstance(values, Fingerprints):
        return values.core, values.kind
    return np.asarray(values, np.int64), np.asarray(CONSTANT, np.int32)


def widened(values: Values) -> Values:
    """The same values, with nothing kept of their tables and constants but the bounds."""
    if not isinstance(values, Fingerprints):
        return values
    return values.algebra.wide(values.algebra.residues(values), values.algebra.bounds(values))


def compact(array: Array) -> Array:
    """The same array, with the size 1 along each axis where it does not change."""
    if array.size <= 1:
        return array
    array = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    for axis in (axis for axis, size in enumerate(array.shape) if size > 1):
        first, last = (array[(slice(None),) * axis + (at,)] for at in (slice(1), slice(-1, None)))
        if (first == last).all() and (array == first).all():
            array = first.copy()
    return array


def places(picks: Array, shape: Sequence[int]) -> Any:
    """An index of the picked elements. Whole channels are far quicker to pick than by a mask."""
    if picks.ndim and picks.size == picks.shape[-1] == shape[-1]:
        return ..., np.flatnonzero(picks)
    return np.broadcast_to(picks, shape)


def distinct(*columns: Array) -> tuple[list[tuple[int, ...]], Array]:
    """The combinations that arrays hold at one place, and for each place the number of its own."""
    numbers = np.zeros((), np.int64)
    for column in (column for column in columns if column.size > 1):
        own = _ranks(column)
        numbers = _ranks(numbers * (own.max() + 1) + own) if numbers.ndim else own
    numbers, *whole = np.broadcast_arrays(numbers, *columns)
    found = np.empty(numbers.max() + 1, np.intp)
    found[numbers.ravel()] = np.arange(numbers.size)
    return list(zip(*(column.flat[found].tolist() for column in whole))), numbers


def _ranks(values: Array) -> Array:
    low = int(values.min())
    if int(values.max()) - low > 4 * values.size:
        return np.unique(values, return_inverse=True)[1].reshape(values.shape)
    ranks: Array = (np.cumsum(np.bincount((values - low).ravel()) > 0) - 1)[values - low]
    return ranks
