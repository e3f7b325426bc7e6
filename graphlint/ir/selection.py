"""Operators that pick by rank, whose indices jump where two scores are nearly equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

#: Where each one's indices are among its results. `max` and `min` count where they have indices.
SELECTIONS = {"topk": 1, "sort": 1, "max": 1, "min": 1, "argmax": 0, "argmin": 0, "argsort": 0}


class Selection(NamedTuple):
    """One call of such an operator, as numpy arrays."""

    scores: Any
    indices: Any

    def is_like(self, other: Selection) -> bool:
        return (self.scores.size, self.indices.size) == (other.scores.size, other.indices.size)


class Outputs(NamedTuple):
    values: Sequence[Any]
    selections: Sequence[Selection]


def paired_scores(
    follower: Sequence[Selection], leader: Sequence[Selection]
) -> tuple[list[Any], list[Any]]:
    """The scores of the selections in which one model followed another: its own, and the leader's."""
    waiting, pairs = list(leader), []
    for selection in follower:
        if (led := next((c for c in waiting if c.is_like(selection)), None)) is not None:
            waiting = [c for c in waiting if c is not led]
            pairs.append((selection.scores, led.scores.reshape(selection.scores.shape)))
    return [own for own, _ in pairs], [led for _, led in pairs]
