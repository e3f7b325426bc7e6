"""Inputs on which a misplaced element shows in the result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.mirror import Mirror, Node
from .ops import Array, dims

SEED = 20240229
KINDS = "noise", "levels", "faint"
_SMALL_INDICES = "faint", "extremes"


def probes(mirror: Mirror, kinds: Sequence[str] = KINDS) -> list[list[Array]]:
    """Noise over the whole range; a level of its own for each row, column and channel; and a faint one.

    Noise alone would hide a lost offset behind a maximum or a mean, which are alike for all slices.
    """
    random = np.random.default_rng(SEED)
    # The reference model crashes on an index past the rows of a table.
    tables = (mirror.operand(node) for node in mirror.nodes if node.op in ("gather", "scatter"))
    rows = min((dims(table)[1] for table in tables), default=0)
    return [[_probe(node, kind, rows, random) for node in mirror.user_inputs] for kind in kinds]


def _probe(node: Node, kind: str, rows: int, random: np.random.Generator) -> Array:
    shape = dims(node)
    if node.dtype == "bool":
        return np.asarray(random.random(shape) < {"levels": 0.9, "faint": 0.1}.get(kind, 0.5))
    if node.is_float:
        spread = {"faint": 0.1, "extremes": 100}.get(kind, 1)
        return np.asarray(random.normal(0, spread, shape)).astype(node.dtype)
    if node.dtype not in ("int8", "int16"):
        # These may be indices, which must stay in range for the result to be defined.
        if 0 < (count := int(np.prod(shape))) <= rows:
            # A scatter to one row twice is undefined too.
            return random.permutation(rows)[:count].reshape(shape).astype(node.dtype)
        low, high = (0, rows) if rows else (0, 2) if kind in _SMALL_INDICES else (-(2**14), 2**14)
        return np.asarray(random.integers(low, high, shape)).astype(node.dtype)
    values = np.asarray(random.uniform(-1, 1, shape))
    if kind == "extremes":
        values = np.sign(values)
    elif kind != "noise":
        levels = [random.normal(0, 1, size) * (size > 1) for size in shape]
        spread = np.sqrt(max(sum(size > 1 for size in shape), 1))
        values = (values / 4 + sum(np.ix_(*levels)) / spread) * (0.4 if kind == "levels" else 0.06)
    limits = np.iinfo(node.dtype)
    return np.asarray(np.clip(np.floor(values * -limits.min), limits.min, limits.max), node.dtype)
