"""A maximum is known by the set of its operands, in whatever groups and however often they come."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from .fingerprints import Algebra, Bounds, Fingerprints, compact, distinct, fields
from .images import windows
from .kinds import CONSTANT, LONGEST
from .pairings import Pairings
from .primitives import LOWEST, Array, Pair, Values
from .tables import elementwise

#: Fills a row of members. It sorts behind every residue.
_NOTHING = 2**62
#: A maximum of maxima that would have more members than this is taken as it is written.
_MOST_MEMBERS = 2**17
#: So many members are worked on at a time. So many of the latest are kept for further maxima.
_AT_A_TIME, _KEPT, _FEW_KEPT = 2**18, 2**25, 2**20
#: A proof may work on so many members for each operand, which halving a row needs, and so many more.
_FOR_EACH, _IN_ALL = 16, 2**28


@dataclass(eq=False)
class _Sets:
    """Sorted cores, and for each its members less their maximum's lowest value. Old ones are emptied."""

    cores: Array
    members: Array


class _Maximum(NamedTuple):
    """The origin of a maximum's core. `name` is that of its table before anything was done to it."""

    sets: _Sets
    name: int


class _Floored(NamedTuple):
    """The origin of the table `result`, which is the larger of the table `operand` and a constant."""

    operand: int
    result: int


def pool(algebra: Algebra, image: Values, kernel: Sequence[int], stride: Pair) -> Values:
    """Large windows that overlap have too many members, so they are maxima of their rows' maxima."""
    down, across = (n - k + 1 for n, k in zip(image.shape[-3:], kernel))
    overlaps = min(kernel) > 1 and (down, across) != (1, 1) and tuple(stride) != tuple(kernel)
    if math.prod(kernel) <= 9 or not overlaps:
        return maximum(algebra, windows(image, kernel=kernel, stride=stride), -1)
    for own, step in (((1, kernel[1]), (1, stride[1])), ((kernel[0], 1), (stride[0], 1))):
        image = maximum(algebra, windows(image, kernel=own, stride=step), -1, keeps_members=False)
    return image


def larger(algebra: Algebra, a: Values, b: Values) -> Values:
    if algebra.is_frugal:
        if Pairings not in algebra.memory:
            algebra.memory[Pairings] = Pairings(algebra)
            algebra.settled = algebra.memory[Pairings].settled
        if (waiting := algebra.memory[Pairings].larger(a, b)) is not None:
            return waiting
    a, b = map(algebra.settled, (a, b))

    def of_both(*both: Values) -> Values:
        shape = np.broadcast_shapes(*map(np.shape, both))
        return np.max(np.stack([np.broadcast_to(x, shape) for x in both], -1), -1)

    return _noting_floors(algebra, a, b, elementwise(algebra, np.maximum, (a, b), of_both))


def maximum(algebra: Algebra, x: Values, axis: int, keeps_members: bool = True) -> Values:
    x = np.moveaxis(algebra.settled(x), axis, -1)
    shape, (x, floors) = x.shape[:-1], _unfloored(algebra, x.reshape((-1, x.shape[-1])))
    widest = max((made.sets.members.shape[1] for _, made in _maxima(algebra, x)), default=1)
    algebra.memory[maximum] = algebra.memory.get(maximum, 0) + x.size * (widest - _FOR_EACH)
    if algebra.memory[maximum] > _IN_ALL:
        raise Declined("its maxima have too many operands")
    rows = max(_AT_A_TIME // (x.shape[1] * widest), 1)
    pieces = (slice(at, at + rows) for at in range(0, len(x), rows))
    parts = [_of_rows(algebra, x[piece], floors[piece], keeps_members) for piece in pieces]
    return np.concatenate(parts).reshape(shape)


def _unfloored(algebra: Algebra, x: Values) -> tuple[Values, Array]:
    """Takes constants out of earlier maxima, where it does not matter in which group they came.

    Gives the operands without them, and the largest of each row.
    """
    kinds, (core, kind) = algebra.kinds, fields(x)
    rows, numbers = distinct(kind)

    def apart(kind: int) -> tuple[int, int]:
        made = kinds.origins[kind]
        if not isinstance(made, _Floored) or kinds.outline(kind) != kinds.outline(made.result):
            return kind, LOWEST
        offset = int(kinds.first[kind] - kinds.first[made.result])
        operand = int(fields(algebra.tensor(0, made.operand) + offset)[1])
        return apart(operand)[0], int(kinds.low[kind])

    own, floors = np.array([apart(*row) for row in rows]).T
    return algebra.tensor(core, own[numbers]), np.broadcast_to(floors[numbers], x.shape).max(1)


def _maxima(algebra: Algebra, x: Values) -> Iterator[tuple[int, _Maximum]]:
    """The kinds of operand that are maxima themselves, but for an offset."""
    kinds = algebra.kinds
    for (kind,) in distinct(fields(x)[1])[0]:
        made = kinds.origins[kind]
        if (
            not isinstance(made, _Maximum)
            or not made.sets.members.size
            or made.sets.members.shape[1] * x.shape[1] > _MOST_MEMBERS
        ):
            continue
        if kinds.outline(kind) == (made.name, 1, 0):
            yield kind, made


def _of_rows(algebra: Algebra, x: Values, floors: Array, keeps_members: bool) -> Values:
    if not isinstance(x, Fingerprints):
        return x.max(1)
    kinds, is_symbolic = algebra.kinds, np.broadcast_to(x.kind != CONSTANT, x.shape)
    low = np.where(x.kind, kinds.low[x.kind], LOWEST).max(1)
    high = np.maximum(kinds.high[x.kind].max(1), low + 1)
    is_narrow = ((kinds.size[x.kind] > 0) | (x.kind == CONSTANT)).all(1) & (high - low < LONGEST)
    members = _members(algebra, x, np.where(is_narrow, low, 0))
    has_several = (members[:, 1:2] != _NOTHING).any(1)
    result = x[np.arange(len(x)), is_symbolic.argmax(1)]
    if has_several.any():
        zeros = int(kinds.zeros[x.kind].min())
        result = algebra.where(
            has_several,
            _of_sets(algebra, members, low, high, is_narrow, zeros, keeps_members),
            result,
        )
    floor = np.maximum(np.where(is_symbolic, LOWEST, x.core).max(1), floors)
    if (floor > low).any():
        result = _at_least(algebra, result, compact(np.where(floor > low, floor, LOWEST)))
    return result


def _members(algebra: Algebra, x: Fingerprints, origin: Array) -> Array:
    """Each row's operands that are not constant, each once. A maximum among them gives its own."""
    kinds, field = algebra.kinds, algebra.field
    residues, inner = algebra.residues(x), list(_maxima(algebra, x))
    if x.kind.all() and not inner:
        return _each_once(field.plus(residues, origin[:, None], np.subtract))
    members = np.where(x.kind, residues, _NOTHING)[..., None]
    for kind, made in inner:
        here = np.broadcast_to(x.kind == kind, x.shape)
        own = made.sets.members[np.searchsorted(made.sets.cores, x.core[here])]
        if (more := own.shape[1] - members.shape[2]) > 0:
            members = np.pad(members, ((0, 0), (0, 0), (0, more)), constant_values=_NOTHING)
        moved = field.reduced(own + kinds.first[kind])
        members[here, : own.shape[1]] = np.where(own == _NOTHING, own, moved)
    members = members.reshape(len(x), -1)
    moved = field.plus(members, origin[:, None], np.subtract)
    return _each_once(np.where(members == _NOTHING, members, moved))


def _each_once(members: Array) -> Array:
    members.sort()
    is_new = members != _NOTHING
    is_new[:, 1:] &= members[:, 1:] != members[:, :-1]
    if is_new.all():
        return members
    counts = np.count_nonzero(is_new, 1)
    kept = np.full((len(members), max(counts.max(), 1)), _NOTHING)
    kept[np.arange(kept.shape[1]) < counts[:, None]] = members[is_new]
    return kept


def _of_sets(
    algebra: Algebra,
    members: Array,
    low: Array,
    high: Array,
    is_narrow: Array,
    zeros: int,
    keeps_members: bool,
) -> Values:
    kinds, field = algebra.kinds, algebra.field
    hashes = field.hashed(field.name("member"), members)
    if (members[:, -1] == _NOTHING).any():
        hashes *= members != _NOTHING
    cores = field.hashed(field.name("maximum"), hashes.sum(1))
    order = np.argsort(cores) if keeps_members else slice(0)
    _keep(algebra, sets := _Sets(cores[order], members[order]))

    def kind(low: int, high: int, is_narrow: int) -> int:
        if not is_narrow:
            return kinds.wide(low, high, zeros)
        plain = kinds.ramp(low, high)
        made = _Maximum(sets, int(kinds.name[plain]))
        return kinds.ramp(low, high, origin=made) if keeps_members else plain

    rows, numbers = distinct(*map(compact, (low, high, is_narrow.astype(int))))
    return algebra.tensor(cores, np.array([kind(*row) for row in rows])[numbers])


def _keep(algebra: Algebra, sets: _Sets) -> None:
    kept, size = algebra.memory.get(_Sets, (deque(), 0))
    kept.append(sets)
    size += sets.members.size
    while size > (_FEW_KEPT if algebra.is_frugal else _KEPT):
        oldest = kept.popleft()
        size -= oldest.members.size
        oldest.cores = oldest.members = np.zeros(0, np.int64)
    algebra.memory[_Sets] = kept, size


def _at_least(algebra: Algebra, x: Values, floor: Array) -> Values:
    def wide(x: Values, floor: Array) -> Values:
        own, other = algebra.bounds(x), algebra.bounds(floor)
        core = algebra.field.hashed(algebra.field.name("at least"), algebra.residues(x), floor)
        bounds = Bounds(max(own.low, other.low), max(own.high, other.high))
        return algebra.where(fields(floor)[0] == LOWEST, x, algebra.wide(core, bounds))

    return _noting_floors(algebra, x, floor, elementwise(algebra, np.maximum, (x, floor), wide))


def _noting_floors(algebra: Algebra, a: Values, b: Values, larger: Values) -> Values:
    kinds, (core, results) = algebra.kinds, fields(larger)

    def kind(first: int, second: int, result: int) -> int:
        operand = first or second
        if (first and second) or operand == result or not kinds.size[[operand, result]].all():
            return result
        return kinds.with_origin(result, _Floored(operand, result))

    rows, numbers = distinct(fields(a)[1], fields(b)[1], results)
    return algebra.tensor(core, np.array([kind(*row) for row in rows])[numbers])
