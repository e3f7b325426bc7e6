"""Searching for inputs on which a program and a TOSA graph give different bits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from ..integers.forcing import Placing
from ..integers.primitives import Array
from ..ir.counterexample import Operand, fewest, in_words
from ..ir.difference import Difference, difference
from ..ir.mirror import Mirror
from ..ir.operators import DATA_MOVEMENT
from .frontier import Graph, Hook, Program, Suspect, suspects
from .interpreter import without_wrapping
from .probes import is_small, probes, trials_for
from .running import interpreted
from .windows import is_wide

#: The first output that differs, and how.
Wrong = tuple[int, Difference]


class Disproof(NamedTuple):
    description: str
    counterexample: Callable[[], str]


@dataclass
class Contest:
    mirror: Mirror
    other: Program

    def __post_init__(self) -> None:
        self._judge = Graph(without_wrapping(self.mirror))

    def on_probes(self) -> Iterator[Disproof | None]:
        """For each probe on which TOSA defines a result. Raises Declined if there is none."""
        is_defined = False
        for inputs in probes(self.mirror):
            if (wanted := self._judge.on_values(inputs, _as_it_is)) is not None:
                is_defined = True
                yield self.on_inputs(inputs, wanted)
        if not is_defined:
            raise Declined("TOSA leaves the result undefined for every probe")

    def on_inputs(self, inputs: Sequence[Array], wanted: Sequence[Array]) -> Disproof | None:
        if not (wrong := _first_wrong(wanted, self.other.on_values(inputs, _as_it_is))):
            return None
        example = partial(
            self._in_words, list(map(Operand, inputs)), self._compared, wrong, "input"
        )
        return Disproof(f"output {wrong[0]} {wrong[1]}", example)

    def on_forced_operands(self) -> Disproof | None:
        """At the first operators that a proof does not find in the other program."""
        try:
            found = suspects(self.mirror, self.other)
        except Declined:
            return None
        disproofs = (self._at(own, trials_for(self.mirror, len(found))) for own in found)
        return next(filter(None, disproofs), None)

    def _at(self, suspect: Suspect, trials: int) -> Disproof | None:
        names = [leaf.name for leaf in suspect.leaves]
        runs = (
            (own, interpreted(self._judge.mirror, own, names)) for own in probes(self.mirror)[::-1]
        )
        usual = [(inputs, values) for inputs, values in runs if values is not None]
        # If a program reads past the forced tensors, the two differ for values that are right for both.
        swapped = (self._forced(suspect, a[0], b[1]) for a, b in permutations(usual, 2))
        is_inside = any(leaf.op != "input" for leaf in suspect.leaves)
        if len(usual) < 1 + is_inside or (is_inside and any(swapped)):
            return None
        inputs, rests = usual[0]
        compared = partial(self._forced, suspect, inputs)
        for values in suspect.forced.trials(rests, trials):
            if wrong := compared(values):
                zeros = (np.clip(0, own.low.min(), own.high.max()) for own in suspect.forced.ranges)
                operands = [Operand(own, rest=zero) for own, zero in zip(values, zeros)]
                kind = suspect.node and suspect.node.target.removeprefix("tosa.")
                return Disproof(
                    f"output {wrong[0]} {wrong[1]}" + f", for some operands of {kind}" * bool(kind),
                    partial(self._in_words, operands, compared, wrong, self._noun(suspect)),
                )
        return None

    def _noun(self, suspect: Suspect) -> str:
        if not suspect.node:
            return "input"
        for node in (read := list(self.mirror.operands(suspect.node))):
            if node not in suspect.leaves and node.inputs:
                if not is_wide(node) and node.op not in DATA_MOVEMENT:
                    return "tensor before it"
                read += [own for own in self.mirror.operands(node) if own not in read]
        return "operand"

    def _forced(
        self, suspect: Suspect, inputs: Sequence[Array], values: Sequence[Array]
    ) -> Wrong | None:
        inputs = [put(values, own) if put else own for put, own in zip(suspect.in_inputs, inputs)]
        return self._compared(inputs, *(_forcing(own, values) for own in suspect.in_programs))

    def _compared(
        self, inputs: Sequence[Array], own: Hook | None = None, theirs: Hook | None = None
    ) -> Wrong | None:
        """Values that either program has no result for show nothing."""
        if (wanted := self._judge.on_values(inputs, own or _as_it_is)) is None:
            return None
        try:
            return _first_wrong(wanted, self.other.on_values(inputs, theirs or _as_it_is))
        except Declined:
            return None

    def _in_words(
        self, operands: Sequence[Operand], compared: Callable[[Sequence[Array]], Wrong | None],
        wrong: Wrong, noun: str,
    ) -> str:  # fmt: skip
        if is_small(self.mirror):
            operands = fewest(operands, lambda values: compared(values) is not None)
        slot, found = compared([own.array for own in operands]) or wrong
        assert found.worst
        return in_words(operands, found.worst, noun=noun, result=f"output {slot}")


def _as_it_is(values: Array) -> Array:
    return values


def _forcing(placings: Sequence[Placing | None], forced: Sequence[Array]) -> Hook:
    turns = iter(placings)
    return lambda values: put(forced, values) if (put := next(turns, None)) else values


def _first_wrong(wanted: Sequence[Array], got: Sequence[Array] | None) -> Wrong | None:
    pairs = enumerate(zip(wanted, got or ()))
    found = (
        (slot, difference(own, np.reshape(theirs, own.shape))) for slot, (own, theirs) in pairs
    )
    return next(((slot, own) for slot, own in found if own), None)
