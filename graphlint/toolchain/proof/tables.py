"""Which of a TOSA graph's tables is an operator's function, at every value of its operand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ...errors import Declined
from ...integers.fingerprints import fields
from ...integers.linear import Linear
from ...integers.primitives import Array, Values
from ...integers.requantizing import MARGIN
from ...ir.grid import Grid
from ...ir.mirror import Constant, Node
from ...tosa import wide_tables
from ...tosa.interpreter import numbers
from ...tosa.semantics import OPERATORS, Types
from ...tosa.wide_tables import FRACTION, LOWEST, Piece
from ..accuracy.tables import function_of
from .calls import called, no_proof

#: How far an int16 table may be from its function between its points, in steps.
WIDE_TABLE_STEPS = 2
#: For each type: how many entries a table has, and how far apart their operands lie.
_FORMS = {"int8": (256, 1), "int16": (513, 2**FRACTION)}


class Tabled(NamedTuple):
    """In steps of the result. `flaw` says why the table is its function only at its points."""

    value: Linear
    flaw: str | None = None


class _Function(NamedTuple):
    """An operator's real result in steps, for each integer of its operand's type."""

    exact: Array
    is_reached: Array

    def errors(self, values: Array, spacing: int = 1) -> Array:
        """Where the function is no number, any value will do."""
        exact = self.exact[:, ::spacing]
        return np.nan_to_num(abs(values[: exact.shape[1]] - exact).min(0))

    def distance(self, values: Array, spacing: int = 1) -> float:
        return float(self.errors(values, spacing).max(where=self.is_reached[::spacing], initial=0))

    def distance_at_end(self, table: Array) -> float:
        """An int16 table's last point lies one beyond the last operand, so it is held less closely."""
        before, last = self.exact[0, -2:]
        beyond = abs(table[-1] - last) - 2 * abs(last - before)
        is_far = len(table) % 2 and self.is_reached[-1] and beyond > WIDE_TABLE_STEPS
        return float(beyond) if is_far else 0


class Tables:
    """`read` has, for each TABLE's contents, the core of one element of each tensor that it looks up."""

    def __init__(self, read: Mapping[Constant, Sequence[int]]) -> None:
        self._tables = [(numbers(table), cores) for table, cores in read.items()]

    def of(self, node: Node, x: Values, before: Grid, after: Grid) -> Tabled:
        """Raises Declined where no table is near enough."""
        size, spacing = _FORMS.get(before.dtype, (0, 0))
        tables = [own for own in self._tables if own[0].shape == (size,)]
        if not tables or before.dtype != after.dtype:
            raise no_proof(node)
        function = _function(node, x, before, after)
        tables.sort(key=lambda own: function.errors(own[0], spacing).sum())

        def distance(table: Array) -> float:
            return max(function.distance(table, spacing), function.distance_at_end(table))

        # Another layer's table may be as near as its own.
        near = list(takewhile(lambda own: distance(own[0]) <= 0.5 + MARGIN, tables))
        reading = (table for table, cores in near if any((fields(x)[0] == c).any() for c in cores))
        table = next(reading, None)
        if table is None and (own := before.dtype == "int16" and function_of(node, before, after)):
            pieces, constant = wide_tables.in_pieces(own.values)
            if pieces and all(any(np.array_equal(p.table, t) for t, _ in tables) for p in pieces):
                return _in_pieces(function, x, pieces, constant)
        if not near:
            raise Declined(f"no table is nearer to it than {distance(tables[0][0]):,.2f} steps")
        table = near[0][0] if table is None else table
        if before.dtype == "int8":
            return Tabled(Linear.of(_looked_up("int8", table, x)))
        return _in_pieces(function, x, [Piece(0, 0, table)], 0)


def _function(node: Node, x: Values, before: Grid, after: Grid) -> _Function:
    limits, (low, high) = np.iinfo(before.dtype), Linear.of(x).bounds()
    codes = np.arange(limits.min, limits.max + 1)
    # The one code that a symmetric grid leaves out may stand for itself, or for its neighbour.
    operands = before.dequantize(np.stack([codes, codes.clip(before.lowest, before.highest)]))
    (source,) = node.origin.all_input_nodes
    results = called(node, {source.name: operands.astype(float)}) / after.scale + after.zero_point
    return _Function(
        results.clip(after.lowest, after.highest), (low.min() <= codes) & (codes <= high.max())
    )


def _looked_up(dtype: str, table: Array, x: Values) -> Values:
    return OPERATORS["TABLE"](Types(np.shape(x), dtype, dtype), x, table.astype(np.int64))


def _in_pieces(function: _Function, x: Values, pieces: Sequence[Piece], constant: int) -> Tabled:
    """One int16 table, or the several that graphlint puts in place of a coarse one."""

    def total(look_up: Callable[[Array, Values], Values], x: Values) -> Values:
        indices = (np.clip(x * 2**p.shift + p.offset, LOWEST, -1 - LOWEST) for p in pieces)
        return sum(map(look_up, (piece.table for piece in pieces), indices), constant << FRACTION)

    value = Linear.of(total(partial(_looked_up, "int16"), x), 2**-FRACTION)
    lines = total(wide_tables.looked_up, np.arange(LOWEST, -LOWEST)) / 2**FRACTION
    if (distance := function.distance(np.floor(lines + 0.5))) > WIDE_TABLE_STEPS + MARGIN:
        flaw = f"its int16 table is up to {distance:,.1f} steps off between its points"
        return Tabled(value, flaw)
    is_steep = any(abs(np.diff(piece.table.astype(int))).max() >= 2**15 for piece in pieces)
    return Tabled(value, "its int16 table is too steep for TOSA" if is_steep else None)
