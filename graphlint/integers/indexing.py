"""Indices that depend on the inputs. A result is a hash of the index and of all that it could pick.

The NPU picks bytes, and knows nothing of the elements that they make.
"""

from __future__ import annotations

import zlib
from itertools import combinations

import numpy as np

from .fingerprints import Algebra, Fingerprints, fields
from .kinds import CONSTANT
from .parts import from_bytes, part
from .primitives import Array, Values, matmul

_AT_A_TIME = 2**21


def gather(algebra: Algebra, rows: Values, indices: Values, dtype: str) -> Values:
    core, kind = fields(indices)
    picked = rows[np.arange(len(indices))[:, None], np.where(kind, 0, core)].astype(np.int64)
    if not isinstance(indices, Fingerprints):
        return picked
    if not isinstance(rows, Fingerprints):
        algebra.memory.setdefault(gather, []).append(_checksums(rows, dtype))
    name, which = algebra.field.name("gather", rows.shape[1]), algebra.residues(indices)[..., None]

    def byte(position: int) -> Values:
        # An embedding is taken a few columns at a time.
        width = max(_AT_A_TIME // rows.shape[1], 1)
        pieces = (rows[..., at : at + width] for at in range(0, rows.shape[2], width))
        columns = [_of_columns(algebra, part(algebra, own, position, 1)) for own in pieces]
        return algebra.atom(algebra.field.hashed(name, which, np.concatenate(columns, -1)), 0, 255)

    whole = from_bytes(algebra, list(map(byte, range(int(dtype[1])))), dtype)
    return algebra.where((kind == CONSTANT)[..., None], picked, whole)


def disputed_rows(algebra: Algebra) -> Array:
    """Where two constant tables that were gathered from differ, if most of their rows are alike."""
    pairs = (pair for pair in combinations(algebra.memory.get(gather, ()), 2) if len({*map(len, pair)}) == 1)  # fmt: skip
    differ = (a != b for a, b in pairs)
    return np.concatenate([np.zeros(0, int), *(np.flatnonzero(d) for d in differ if d.mean() <= 0.5)])  # fmt: skip


def _checksums(rows: Array, dtype: str) -> Array:
    return np.array([zlib.crc32(row.astype(dtype, order="C")) for row in np.moveaxis(rows, 1, 0)])


def scatter(algebra: Algebra, rows: Values, indices: Values, new: Values, dtype: str) -> Values:
    planes, count = np.arange(len(rows))[:, None], rows.shape[1]
    if not isinstance(indices, Fingerprints):
        sources = np.tile(np.arange(count), (len(rows), 1))
        sources[planes, indices] = count + np.arange(indices.shape[1])
        return np.concatenate([rows, new], 1)[planes, sources]
    name, where = (
        algebra.field.name("scatter", new.shape[1]),
        _of_columns(algebra, indices[..., None]),
    )

    def byte(position: int) -> Values:
        columns = _of_columns(algebra, part(algebra, new, position, 1))
        old = algebra.residues(part(algebra, rows, position, 1))
        core = algebra.field.hashed(name, where, np.arange(count)[:, None], columns, old)
        return algebra.atom(core, 0, 255)

    return from_bytes(algebra, list(map(byte, range(int(dtype[1])))), dtype)


def argmax(algebra: Algebra, x: Values, axis: int) -> Values:
    x = np.moveaxis(x, axis, -1)
    (low, high, _), count = algebra.bounds(x), x.shape[-1]
    if count <= 128 and high - low < 256:
        # Ethos-U55 has no argmax: it puts each index below its value, and takes the maximum.
        return count - 1 - (np.max(x * 128 + np.arange(count)[::-1], -1) & 127)
    residues = algebra.residues(x)
    column = _of_columns(algebra, algebra.field.reduced(residues - residues[..., :1])[..., None])
    name = algebra.field.name("argmax", count)
    return algebra.atom(algebra.field.hashed(name, column[..., 0, 0]), 0, count - 1)


def _of_columns(algebra: Algebra, rows: Values) -> Array:
    """One residue for each column of the last two axes, which changes with any element of it."""
    weights = algebra.field.hashed(algebra.field.name("row"), np.arange(rows.shape[-2]))
    if not isinstance(rows, Fingerprints) and 0 <= rows.min() <= rows.max() < 256:
        room = 53 - 8 - len(weights).bit_length()
        numbers = rows.astype(float)
        return algebra.field.linear(lambda digits: matmul(digits, numbers), weights[None], room)
    return algebra.field.matmul(weights[None], algebra.residues(rows))
