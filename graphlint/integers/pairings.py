"""Maxima of two that wait for their fingerprints.

A row that is halved again and again would have all its members sorted at each halving. So the larger of
two elements only gets a serial number, under which the two are filed. Its members are looked up
once, when something other than a further halving reads it.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from ..errors import Declined
from .fingerprints import Algebra, Fingerprints, distinct
from .kinds import LONGEST
from .primitives import Array, Values, looked_up

#: So many of the latest pairs are kept.
_KEPT = 2**22


@dataclass(frozen=True)
class Waiting:
    """The origin of a core that stands for the largest of `2**depth` values of a kind, less its lowest."""

    kind: int
    depth: int


class Pairings:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, field = algebra, algebra.field
        # A core that is one more would be taken for the next value, so serial numbers are scattered.
        self._factor = field.name("serial") % (field.prime - 1) + 1
        self._filed: deque[tuple[int, Array]] = deque()
        self._count = 0

    def larger(self, a: Values, b: Values) -> Values | None:
        """None unless all elements of both are of one kind."""
        kinds = self.algebra.kinds
        if not (isinstance(a, Fingerprints) and isinstance(b, Fingerprints)) or a.shape != b.shape:
            return None
        if (a.kind.size, b.kind.size) != (1, 1) or (kind := a.kind.item()) != b.kind.item():
            return None
        if not kinds.size[kind] or kinds.high[kind] - kinds.low[kind] >= LONGEST:
            return None
        made = kinds.origins[kind]
        first, depth = (made.kind, made.depth) if isinstance(made, Waiting) else (kind, 0)
        plain = kinds.ramp(int(kinds.low[first]), int(kinds.high[first]))
        # Only an offset may come between two halvings.
        if depth and kinds.outline(kind) != kinds.outline(plain):
            return None
        serials = self._file(np.stack([a.core, b.core], -1).reshape(-1, 2)).reshape(a.shape)
        core = self.algebra.field.times(serials, self._factor)
        result = kinds.with_origin(kind if depth else plain, Waiting(first, depth + 1))
        return self.algebra.tensor(core, result)

    def settled(self, x: Values) -> Values:
        """The same values, with the cores that `np.max` gives them."""
        if not isinstance(x, Fingerprints):
            return x
        algebra, result = self.algebra, x
        for (kind,) in distinct(x.kind)[0]:
            if isinstance(made := algebra.kinds.origins[kind], Waiting):
                is_own = np.broadcast_to(x.kind == kind, x.shape)
                cores, found = np.unique(x.core[is_own], return_inverse=True)
                places = np.zeros(x.shape, np.intp)
                places[is_own] = found
                result = algebra.where(x.kind == kind, self._of(cores, kind, made)[places], result)
        return result

    def _of(self, cores: Array, kind: int, made: Waiting) -> Values:
        algebra, kinds, members = self.algebra, self.algebra.kinds, cores
        inverse = pow(self._factor, -1, algebra.field.prime)
        for _ in range(made.depth):
            members = self._pairs(algebra.field.times(members, inverse))
        largest = np.max(algebra.tensor(members.reshape(len(cores), -1), made.kind), -1)
        low, high = int(kinds.low[made.kind]), int(kinds.high[made.kind])
        entries = kinds.entries(kind, np.arange(high - low + 1))
        return looked_up(largest - low, entries=entries.tobytes(), dtype="<i8")

    def _file(self, pairs: Array) -> Array:
        start, self._count = self._count, self._count + len(pairs)
        while self._filed and start - self._filed[0][0] > _KEPT:
            self._filed.popleft()
        self._filed.append((start, pairs))
        return np.arange(start, self._count)

    def _pairs(self, serials: Array) -> Array:
        low, high = int(serials.min()), int(serials.max())
        if low < self._filed[0][0]:
            raise Declined("its maxima have too many operands")
        held = [own for own in self._filed if low < own[0] + len(own[1]) and own[0] <= high]
        pairs = np.concatenate([own for _, own in held]) if len(held) > 1 else held[0][1]
        return pairs.take(serials - held[0][0], 0)
