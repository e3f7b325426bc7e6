"""An elementwise function of one narrow value is known by its results, however it is spelled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .fingerprints import Algebra, Fingerprints, compact, distinct, fields, places
from .kinds import CONSTANT, LONGEST
from .primitives import Array, Values

#: The entries of an int8's table.
SHORT = 2**8
#: Each other constant makes another table. One operation makes no more than these.
_MOST_TABLES, _MOST_LONG_TABLES = 2**18, 16


def elementwise(
    algebra: Algebra, function: Callable[..., Any], operands: Sequence[Values],
    otherwise: Callable[..., Values], longest: int = LONGEST, fuses: bool = False, **options: Any,
) -> Values:  # fmt: skip
    """`function` is run on constants and on tables. `otherwise` gets all the other elements."""
    cores, kinds = zip(*map(fields, operands))
    if not any(isinstance(operand, Fingerprints) for operand in operands):
        return np.asarray(function(*cores, **options), np.int64)
    is_constant = np.asarray(sum(kind != CONSTANT for kind in kinds) == 0)
    is_tabled = _is_tabled(algebra, operands, longest, fuses or algebra.fuses)

    def tabled(*operands: Values) -> Values:
        result = _composed(algebra, function, operands, options)
        return otherwise(*operands) if result is None else result

    shape = np.broadcast_shapes(*(core.shape for core in cores))
    if not is_tabled.any() or (is_tabled | is_constant).all():
        result = np.broadcast_to((tabled if is_tabled.any() else otherwise)(*operands), shape)
    else:
        result = np.zeros(shape, np.int64)
        for rule, picks in ((tabled, is_tabled), (otherwise, ~is_tabled & ~is_constant)):
            result = _patched(algebra, result, picks, rule, operands)
    if is_constant.any():
        result = _patched(algebra, result, is_constant, lambda *v: function(*v, **options), cores)
    return result


def _patched(
    algebra: Algebra, result: Values, picks: Array, rule: Callable[..., Values],
    operands: Sequence[Values],
) -> Values:  # fmt: skip
    core, kind = fields(result)
    where = places(picks, core.shape)
    own = rule(*(np.broadcast_to(v, core.shape)[where] if np.shape(v) else v for v in operands))
    own_core, own_kind = fields(own)
    core = core.copy()
    core[where] = own_core
    if own_kind.size == 1:
        return algebra.tensor(core, np.where(picks, own_kind.item(), kind))
    kind = np.broadcast_to(kind, core.shape).copy()
    kind[where] = own_kind
    return algebra.tensor(core, kind)


def _is_tabled(algebra: Algebra, operands: Sequence[Values], longest: int, fuses: bool) -> Array:
    """Where one operand is a table and the others are constant, or tables of the same core."""
    symbolic = [operand for operand in operands if isinstance(operand, Fingerprints)]
    count, is_tabled = np.zeros((), np.int8), np.ones((), bool)
    for operand in symbolic:
        size = algebra.kinds.size[operand.kind]
        count = count + (operand.kind != CONSTANT)
        is_tabled = is_tabled & ((operand.kind == CONSTANT) | ((size > 0) & (size <= longest)))
    if not fuses or len(symbolic) == 1 or not is_tabled.any():
        return np.asarray(is_tabled & (count == 1))
    if len(symbolic) == 2 and count.min() == 2:
        is_same = symbolic[0].core == symbolic[1].core
        return compact(np.asarray(is_tabled & is_same)) if is_same.any() else np.zeros((), bool)
    core = _core(symbolic)
    for operand in symbolic:
        is_tabled = is_tabled & ((operand.kind == CONSTANT) | (operand.core == core))
    return compact(np.asarray(is_tabled & (count > 0)))


def _core(symbolic: Sequence[Fingerprints]) -> Array:
    core = symbolic[0].core
    for other in symbolic[1:]:
        core = other.core if other.kind.all() else np.where(other.kind, other.core, core)
    return core


def _multiplies(kinds: Array, most: int) -> bool:
    """Whether these combinations are too many, and more than the tables that they are made from."""
    return len(kinds) > max(most, *(len(np.unique(column)) for column in kinds.T))


def _composed(
    algebra: Algebra, function: Callable[..., Any], operands: Sequence[Values], options: Any
) -> Values | None:
    """None where the tables would be too many or too long."""
    kinds = algebra.kinds
    symbolic = [operand for operand in operands if isinstance(operand, Fingerprints)]
    columns = []
    for core, kind in map(fields, operands):
        is_own = kind.all() or (len(symbolic) == 1 and kind.any())
        columns += [kind, np.asarray(0) if is_own else compact(np.where(kind, 0, core))]
    rows, numbers = distinct(*columns)
    if len(rows) > _MOST_LONG_TABLES:
        read = np.array(rows)[:, ::2]
        long = read[kinds.size[read].max(1) > SHORT]
        if _multiplies(read, _MOST_TABLES) or _multiplies(long, _MOST_LONG_TABLES):
            return None
    known = algebra.memory.setdefault((function, *options.items()), {})
    for row in (row for row in rows if row not in known):
        if not (tables := [kind for kind in row[::2] if kind != CONSTANT]):
            known[row] = CONSTANT, 0
            continue
        start, end = kinds.start[tables].min(), (kinds.start[tables] + kinds.size[tables]).max()
        if end - start > LONGEST:
            return None
        cores = np.arange(start, end)
        values = [
            kinds.entries(k, cores) if k else np.int64(v) for k, v in zip(row[::2], row[1::2])
        ]
        entries = np.asarray(function(*values, **options), np.int64)
        known[row] = kinds.table(entries, int(start), kinds.origins[tables[0]]), int(entries[0])
    results = np.array([known[row] for row in rows])
    kind, core = results[numbers, 0], _core(symbolic)
    shape = np.broadcast_shapes(*map(np.shape, operands))
    if any(known[row][0] == CONSTANT and any(row[::2]) for row in rows):
        core = np.where(kind, core, results[numbers, 1])
    return algebra.tensor(np.broadcast_to(core, shape), kind)
