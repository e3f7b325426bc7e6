"""Inputs on which a misplaced element shows in the result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..ir.mirror import Constant, Mirror, Node
from ..ir.sizes import static
from .ops import Array, array, dims

SEED = 20240229
KINDS = "noise", "levels", "faint"
_SMALL_INDICES = "faint", "extremes"
#: All trials of a delegate compute about this many elements. Each operator counts as some more.
_WORK, _OVERHEAD = 2**25, 2**12
_LARGE = 2**23
_TRIALS = 16, 256
_FEW_BYTES = 16


def probes(mirror: Mirror, kinds: Sequence[str] = KINDS) -> list[list[Array]]:
    """Noise over the whole range, and a different offset for each row, column and channel, at full and at low amplitude.

    Noise alone would hide a lost offset behind a maximum or a mean, which are alike for all slices.
    """
    random = np.random.default_rng(SEED)
    # The reference model crashes on an index past the rows of a table.
    rows = min(_rows(mirror), default=0)
    return [[_probe(node, kind, rows, random) for node in mirror.user_inputs] for kind in kinds]


def hints(mirror: Mirror) -> tuple[int, list[int]]:
    """How many rows the first table has that the graph picks from, and the int32 numbers that it holds."""
    held = (node.args["value"] for node in mirror.nodes if node.op == "const")
    small = (array(own) for own in held if own.dtype == "int32" and len(own.data) <= _FEW_BYTES)
    return next(_rows(mirror), 0), sorted({int(n) for own in small for n in own.ravel()})


def trials_for(mirror: Mirror, tests: int = 1) -> int:
    """How often a graph is run on forced values. Large ones meet more values in each run."""
    return int(np.clip(_WORK // (tests * _work(mirror) + 1), *_TRIALS))


def is_large(mirror: Mirror) -> bool:
    """Whether it takes so long to compile and to run that each time counts."""
    return mirror.analysis(_is_large)


def _is_large(mirror: Mirror) -> bool:
    if any(static(node.shape) is None for node in mirror.nodes):
        return False
    weights = (own for n in mirror.nodes for own in n.args.values() if isinstance(own, Constant))
    return _work(mirror) + sum(len(own.data) for own in weights) > _LARGE


def _work(mirror: Mirror) -> int:
    return sum(math.prod(dims(node)) + _OVERHEAD for node in mirror.nodes if node.inputs)


def is_small(mirror: Mirror) -> bool:
    """Whether it can be run a few dozen more times."""
    return trials_for(mirror) > _TRIALS[0]


def _rows(mirror: Mirror) -> Iterator[int]:
    return (dims(mirror.operand(n))[1] for n in mirror.nodes if n.op in ("gather", "scatter"))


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
