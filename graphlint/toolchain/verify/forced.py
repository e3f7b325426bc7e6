"""Testing an operator that is not proved on its own, with operands that are forced over their whole range."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...analysis.quantization import grid_of
from ...integers.fingerprints import fields
from ...integers.forcing import Forced
from ...integers.kinds import CONSTANT
from ...integers.requantizing import LONG_SUM_PRECISION, MARGIN, PRECISION
from ...ir.bias import bias
from ...ir.counterexample import Operand, fewest, in_words
from ...ir.difference import Element
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node
from ...ir.operators import DATA_MOVEMENT, SHAPE_READERS
from ...tosa import interpreter
from ...tosa.ops import Array
from ...tosa.probes import hints
from ...tosa.roundings import rounding_error
from ...tosa.windows import cut_out, returning
from ..fx.exact import Exact, Reading
from ..proof.lowering import Place, Proof
from ..proof.pieces import Piece
from .comparison import STEPS
from .matching import Expected
from .programs import Differs

#: A result that seems too far is first held to this many other roundings.
_NOISY_READINGS = 48
#: Bias is judged on about this many results.
_MOST_SAMPLES = 2**22
_PASSING = DATA_MOVEMENT | {"clamp", "rescale"}


class Failure(NamedTuple):
    description: str
    operands: Sequence[Array]
    element: Element
    #: An element that is off by as many steps shows the fault too.
    steps: float


class ForcedTest:
    def __init__(self, proof: Proof, piece: Piece, trials: int) -> None:
        self.proof, self.piece, self.trials = proof, piece, trials
        self.has_run = False
        # An overflow of the model's own integers is not the lowering's fault.
        has_own_integers = any(leaf.dtype == "int32" for leaf in piece.leaves)
        self.cut = interpreter.without_wrapping(piece.cut) if has_own_integers else piece.cut
        self.exact = Exact(proof.source, piece.node, piece.leaves)
        self.readings = [Reading(), Reading(rounds=False)]
        if any(node.op == "table" and node.dtype == "int32" for node in piece.cut.nodes):
            self.readings += [Reading(tabled=-MARGIN), Reading(tabled=MARGIN)]
        self.grid, self.rounding = grid_of(piece.node), max(rounding_error(piece.cut), 0.5)
        self.is_tight = self.rounding <= STEPS
        self.grids = [_grid_of_leaf(proof.source, leaf) for leaf in piece.leaves]
        own = list(map(proof.fingerprints, piece.leaves))
        self.forced = Forced(proof.algebra, own, *hints(piece.cut))
        theirs = [proof.fingerprints(proof.tosa[node.name]) for node in piece.cut.user_inputs]
        self._leaves = [(self.forced.placing(x), _constants(x)) for x in (*own, *theirs)]
        self.usual = [
            np.clip(np.asarray(grid.zero_point).astype(grid.dtype.lstrip("u")) if grid else 0, *ends).astype(np.int64)
            for grid, ends in zip(self.grids, self.forced.ranges)
        ]  # fmt: skip

    def failure(self) -> Failure | None:
        tried, samples = list[list[Array]](), list[tuple[Array, ...]]()
        for trial in self.forced.trials(self.usual, self.trials):
            operands = list(map(_on_grid, trial, self.grids))
            if not (judged := self._judged(operands)):
                continue
            exact, got, steps, errors = judged
            self.has_run = True
            if (wrong := steps > 0).any():
                largest = abs(got - exact)[wrong].max()
                amount = f"{largest:,.2f} steps" if self.grid else f"{largest:,.0f}"
                element = Element.at(int(steps.argmax()), exact, got)
                description = f"is off by up to {amount}, in {wrong.sum():,} of {wrong.size:,} values"  # fmt: skip
                return Failure(description, operands, element, 0)
            if self.grid and len(samples) * exact.size < _MOST_SAMPLES:
                tried.append(operands)
                samples.append((exact, got, errors))
        if not samples or not (found := bias(*map(np.stack, zip(*samples)))):
            return None
        element = found.worst._replace(place=found.worst.place[1:])
        return Failure(str(found), tried[found.worst.place[0]], element, 0.5 + MARGIN)

    def fits_nearby(self, failure: Failure) -> bool:
        """The user's inputs may not tell two layouts apart, or a tensor from its clamped copy."""
        piece, tosa = self.piece, self.proof.tosa
        judged = self._judged(failure.operands)
        assert judged
        exact, got = np.nan_to_num(judged[0]), judged[1]
        wanted = Expected(exact, exact.round(), STEPS)
        for other in _nearby(tosa, piece):
            theirs = interpreter.run(other, self._operands(failure.operands)[1])
            for layout in wanted.layouts(theirs[0]) if theirs else ():
                place = Place(other.outputs[0].name, layout.arranged)
                test = ForcedTest(self.proof, replace(piece, place=place, cut=other), self.trials)
                if theirs and (layout.arranged(theirs[0]) != got).any() and not test.failure():
                    return True
        return False

    def differs(self, failure: Failure) -> Differs:
        operators = self.piece.operators or [self.piece.node]
        named = [n for n in operators if n.op not in DATA_MOVEMENT | SHAPE_READERS] or operators
        kinds = [node.op for node in named]
        chain = (
            ", then ".join(kinds)
            if len(kinds) < 4
            else f"the {len(kinds)} operators from {kinds[0]} on"
        )
        example = partial(self._counterexample, failure)
        description = f"the result of {chain}{',' * (1 < len(kinds) < 4)} {failure.description}"
        return Differs(description, *named, counterexample=example)

    def _counterexample(self, failure: Failure) -> str:
        index = failure.element.place

        def element(operands: Sequence[Array]) -> Element | None:
            if not (judged := self._judged(operands)):
                return None
            exact, got, steps = (part[index] for part in judged[:3])
            shows = abs(got - exact) > failure.steps if failure.steps else steps > 0
            return Element(index, float(exact), int(got)) if shows else None

        given = map(
            Operand, self._operands(failure.operands)[0], self.grids, map(np.median, self.usual)
        )
        few = fewest(list(given), lambda operands: element(operands) is not None)
        found = element([operand.array for operand in few]) or failure.element
        typed = (replace(own, values=own.values.astype(n.dtype)) for own, n in zip(few, self.piece.leaves))  # fmt: skip
        return in_words(list(typed), found, self.grid)

    def _operands(self, forced: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The source's and TOSA's. An element that is held twice gets one value."""
        both = [placed(forced, fixed) if placed else fixed for placed, fixed in self._leaves]
        theirs = zip(both[len(forced) :], self.piece.cut.user_inputs)
        return both[: len(forced)], [values.astype(node.dtype) for values, node in theirs]

    def _judged(self, forced: Sequence[Array]) -> tuple[Array, Array, Array, Array] | None:
        """Both results, by how much more than is allowed they are apart, and TOSA's error after rounding.

        None where either has no result.
        """
        operands, inputs = self._operands(forced)
        if not (theirs := interpreter.run(self.cut, inputs)):
            return None
        results = [self.exact.result(operands, own) for own in self.readings]
        if len(readings := [own for own in results if own is not None]) < len(results):
            return None
        got = _on_grid(self.piece.place.arranged(theirs[0]).astype(self.piece.node.dtype), self.grid)  # fmt: skip
        low, high = np.minimum.reduce(readings), np.maximum.reduce(readings)
        rounded = np.ceil(low - 0.5 - MARGIN), np.floor(high + 0.5 + MARGIN)
        errors = got - np.clip(got, *rounded)
        if self.grid:
            is_saturated = (high <= self.grid.lowest) | (low >= self.grid.highest)
            errors = np.where(is_saturated | (abs(errors) > STEPS), np.nan, errors)
        if not self.is_tight and (noisy := self.exact.result(operands, Reading(steps=0.5))) is not None:  # fmt: skip
            # One rounding that is magnified can take many results to the same side.
            errors = np.where(abs(noisy - readings[0]) > STEPS, np.nan, errors)
        return readings[0], got, self._excess(operands, got, low, high), errors

    def _excess(self, operands: Sequence[Array], got: Array, low: Array, high: Array) -> Array:
        """Operators whose roundings add up to little are held to that. Others get two steps, and their noise."""
        has_long_sum = any(node.dtype == "int48" for node in self.piece.cut.nodes)
        is_long = got.dtype.itemsize > 1 and (has_long_sum or len(self.piece.operators) > 1)
        share = LONG_SUM_PRECISION if is_long else PRECISION
        steps, noise = (self.rounding + MARGIN, 0.0) if self.is_tight else (STEPS, 0.5)
        allowed = steps + share * abs(got - float(self.grid.zero_point)) if self.grid else 0
        ways, least, most = self.readings, low, high
        for turn in range(_NOISY_READINGS + 1):
            excess = np.maximum(2 * least - low - got, got - 2 * most + high) - allowed
            if not (excess > 0).any() or turn == _NOISY_READINGS:
                break
            noisy = replace(ways[turn % len(ways)], share=share, steps=noise)
            if (own := self.exact.result(operands, noisy)) is not None:
                least, most = np.minimum(least, own), np.maximum(most, own)
        return np.asarray(np.nan_to_num(excess))


def _nearby(tosa: Mirror, piece: Piece) -> Iterator[Mirror]:
    """The piece's TOSA with each result that is only a move, a clamp or a rescale away from its own."""
    own, inside = tosa[piece.place.name], {n.name for n in piece.cut.nodes if n.inputs}
    for node in (found := [own]):
        before = [n for n in tosa.operands(node) if n.name in inside and node.op in _PASSING]
        after = [n for n in tosa.users(node) if n.op in _PASSING and len(n.inputs) == 1]
        found += [
            n for n in (*before, *after)
            if n not in found and (n.dtype, n.elements) == (own.dtype, own.elements)
        ]  # fmt: skip
    graph = cut_out(tosa, inside | {node.name for node in found})
    return (returning(graph, [node.name]) for node in found)


def _grid_of_leaf(graph: Mirror, leaf: Node) -> Grid | None:
    return next(filter(None, map(grid_of, (leaf, *graph.users(leaf)))), None)


def _on_grid(values: Array, grid: Grid | None) -> Array:
    """TOSA may go one below a symmetric grid."""
    is_symmetric = grid and grid.lowest == np.iinfo(grid.dtype).min + 1
    return np.asarray(np.maximum(values, grid.lowest)) if grid and is_symmetric else values


def _constants(fingerprints: object) -> Array:
    core, kind = fields(fingerprints)
    return np.where(kind == CONSTANT, core, 0)
