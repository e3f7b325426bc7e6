"""How an element's value follows from its core, in a form that is equal for equal functions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..errors import Declined
from .field import Field
from .primitives import Array

#: The kind of an element whose core is its very value.
CONSTANT = 0
#: A table has an entry for each value of an int16, and no more.
LONGEST = 2**16
_LARGEST = 2**63 - 1
_COLUMNS = "low", "high", "zeros", "size", "start", "first", "gain", "name"


class Kinds:
    """Each kind has a number, and these arrays are indexed by it.

    A *wide* element is its core, a polynomial. All lie between `low` and `high`, and end in `zeros`
    zero bits.

    A *table* has `size` entries, for the cores from `start` on. Before and after those it stays as
    it is, so a clamp is a table too. It is held as `first + gain * steps`, where the steps have no
    common factor, and `name` stands for them. Its core must stand for the very integer that it is
    indexed by: a core that is one more is taken for the next entry.
    """

    low: Array
    high: Array
    zeros: Array
    size: Array
    start: Array
    first: Array
    gain: Array
    name: Array

    def __init__(self, field: Field) -> None:
        self.field = field
        #: What else is known of a table's core. It is no part of the fingerprint.
        self.origins: list[Hashable] = []
        self._numbers: dict[Hashable, int] = {}
        self._steps: dict[int, Array] = {}
        self._rows = np.zeros((0, len(_COLUMNS)), np.int64)
        self._numbered((_LARGEST, -_LARGEST, 63, 0, 0, 0, 0, 0), None)

    def wide(self, low: int, high: int, zeros: int = 0) -> int:
        require_int64(low, high)
        return self._numbered((low, high, min(zeros, 63), 0, 0, 0, 0, 0), None)

    def ramp(self, low: int, high: int, start: int = 0, origin: Hashable = None) -> int:
        """Each value from `low` to `high` in turn."""
        key = low, high, start, origin
        if key not in self._numbers:
            self._numbers[key] = self.table(np.arange(low, high + 1), start, origin)
        return self._numbers[key]

    def table(self, entries: Array, start: int, origin: Hashable) -> int:
        """`CONSTANT` if all entries are equal."""
        changes = np.flatnonzero(entries[1:] != entries[:-1])
        if not len(changes):
            return CONSTANT
        entries = entries[changes[0] : changes[-1] + 2]
        low, high, first = int(entries.min()), int(entries.max()), int(entries[0])
        require_int64(2 * low, 2 * high)
        steps = entries - first
        gain = int(np.gcd.reduce(steps)) * (1 if steps[1] > 0 else -1)
        steps = (steps // gain).astype(np.min_scalar_type(-1 - (high - low) // abs(gain)))
        name = self.field.name(steps.dtype.str, steps.tobytes())
        self._steps.setdefault(name, steps)
        zeros = zero_bits(first | gain)
        row = low, high, zeros, len(steps), start + int(changes[0]), first, gain, name
        return self._numbered(row, origin)

    def with_origin(self, kind: int, origin: Hashable) -> int:
        return self._numbered(tuple(self._rows[kind].tolist()), origin)

    def outline(self, kind: int) -> tuple[int, ...]:
        """Equal for tables that differ by an offset alone."""
        return int(self.name[kind]), int(self.gain[kind]), int(self.start[kind])

    def entries(self, kind: int, cores: Array) -> Array:
        steps = self._steps[int(self.name[kind])].take(cores - self.start[kind], mode="clip")
        values: Array = steps.astype(np.int64) * self.gain[kind] + self.first[kind]
        return values

    def _numbered(self, row: tuple[int, ...], origin: Hashable) -> int:
        if (row, origin) not in self._numbers:
            number = self._numbers[row, origin] = len(self.origins)
            self.origins.append(origin)
            if number == len(self._rows):
                self._rows = np.resize(self._rows, (2 * number + 64, len(_COLUMNS)))
                vars(self).update(zip(_COLUMNS, self._rows.T))
            self._rows[number] = row
        return self._numbers[row, origin]


def zero_bits(values: Any) -> Any:
    """How many of the lowest bits are zero. For zero itself, 63."""
    if isinstance(values, int):
        return (values & -values).bit_length() - 1 if values else 63
    return np.where(values, np.frexp(values & -values)[1] - 1, 63)


def require_int64(*bounds: int) -> None:
    if max(map(abs, bounds)) > _LARGEST:
        raise Declined("a value may need more than 64 bits")
