"""TOSA's int16 table, and several of them that follow a function where one cannot.

A table has a knot at every 128th input, and draws straight lines between its knots. Functions here
are arrays with one integer for each int16 input, from -32768 on.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..ir.mirror import Node
from ..rewrite.editor import Editor
from . import ops
from .ops import Array

LOWEST, INPUTS = -(2**15), 2**16
#: A table's result has this many bits after the point, and its knots lie 2 to this power apart.
FRACTION = 7
_KNOTS, _STEEPEST = 513, 2**15 - 1
#: How far a piece may be from the function, in steps of the result.
_ERROR = 1.0


def looked_up(table: Array, inputs: Array) -> Array:
    """What TABLE gives, with its bits after the point."""
    index, fraction = np.divmod(inputs.astype(np.int64) - LOWEST, 2**FRACTION)
    knots = table.astype(np.int64)
    return (knots[index] << FRACTION) + (knots[index + 1] - knots[index]) * fraction


def as_function(table: Array) -> Array:
    return (looked_up(table, np.arange(INPUTS) + LOWEST) + 2 ** (FRACTION - 1)) >> FRACTION


@dataclass(frozen=True)
class Piece:
    """A table for `(x << shift) + offset`, saturated to int16. It is flat outside its own stretch."""

    shift: int
    offset: int
    table: Array


def in_pieces(function: Array) -> tuple[list[Piece], int]:
    """Pieces whose sum, with the constant, is within about a step of the function at every input."""
    pieces, constant = list[Piece](), int(function[0])
    rest = np.diff(function.astype(np.int64))
    # Neighbouring knots differ by at most 32,767, so a pole takes two tables.
    while np.abs(rest).max() > _ERROR or (not pieces and rest.any()):
        slopes = rest.clip(-_STEEPEST, _STEEPEST)
        for piece in _pieces(np.concatenate([[0], slopes.cumsum()])):
            pieces.append(piece)
            constant -= int(piece.table[0])
        rest = rest - slopes
    return pieces, constant


def _pieces(values: Array) -> Iterator[Piece]:
    changes = np.flatnonzero(np.diff(values))
    start, end = int(changes[0]) >> FRACTION << FRACTION, int(changes[-1]) + 1
    while start < end:
        stop, spacing = max(
            (_reach(values, start, 2**power), 2**power) for power in range(FRACTION + 1)
        )
        # A stretch that ends on a coarse knot lets the next one do without an offset.
        aligned = stop >> FRACTION << FRACTION
        stop = aligned if start < aligned < stop < end and start % spacing == 0 else stop
        if np.ptp((piece := _piece(values, start, stop, spacing)).table):
            yield piece
        start = stop


def _knots(values: Array, start: int, spacing: int, count: int) -> Array:
    return values[np.minimum(start + spacing * np.arange(count), INPUTS - 1)]


def _reach(values: Array, start: int, spacing: int) -> int:
    """Up to which input a table with knots this far apart follows the values."""
    knots = _knots(values, start, spacing, _KNOTS - 1)
    inputs = np.arange(start, start + spacing * (len(knots) - 1))
    lines = np.interp(inputs, start + spacing * np.arange(len(knots)), knots)
    errors = np.where(inputs < INPUTS, abs(lines - values[np.minimum(inputs, INPUTS - 1)]), 0)
    span = np.maximum.accumulate(knots) - np.minimum.accumulate(knots)
    is_good = errors.reshape(-1, spacing).max(1) <= _ERROR
    is_good &= (abs(np.diff(knots)) <= _STEEPEST) & (span[1:] < INPUTS)
    return min(start + spacing * int(np.append(is_good, False).argmin()), INPUTS)


def _piece(values: Array, start: int, stop: int, spacing: int) -> Piece:
    knots = _knots(values, start, spacing, -(-(stop - start) // spacing) + 1)
    shift = FRACTION - spacing.bit_length() + 1
    first, odd = divmod(((start + LOWEST) << shift) - LOWEST, 2**FRACTION)
    if odd or not 0 <= first < _KNOTS - len(knots):
        first = 0
    table = np.pad(knots - knots.min() + LOWEST, (first, _KNOTS - first - len(knots)), "edge")
    offset = LOWEST + (first << FRACTION) - ((start + LOWEST) << shift)
    return Piece(shift, offset, table.astype(np.int16))


def build(editor: Editor, value: Node, function: Array, like: Node) -> Node:
    """What one TABLE would give if it had a knot at every input."""
    shape = ops.dims(value)

    def added(total: Node, number: int) -> Node:
        term = ops.const_node(
            editor, ops.constant(np.full([1] * len(shape), number), "int32"), like
        )
        return ops.operator(editor, "ADD", [total, term], shape)

    def looked_up_in(piece: Piece) -> Node:
        index = value
        if piece.offset:
            wide = ops.convert(editor, value, "int32", shift=piece.shift)
            index = ops.convert(editor, added(wide, piece.offset), "int16")
        elif piece.shift:
            index = ops.convert(editor, value, "int16", shift=piece.shift)
        return ops.operator(
            editor, "TABLE", [index], shape, "int32", table=ops.constant(piece.table)
        )

    pieces, constant = in_pieces(function)
    total, *others = map(looked_up_in, pieces)
    for other in others:
        total = ops.operator(editor, "ADD", [total, other], shape)
    return added(total, constant << FRACTION) if constant else total
