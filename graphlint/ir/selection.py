"""Operators that pick by rank, whose indices jump where two scores are nearly equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

#: Where each one's indices are among its results. `max` and `min` count where they have indices.
SELECTIONS = {"topk": 1, "sort": 1, "max": 1, "min": 1, "argmax": 0, "argmin": 0, "argsort": 0}


class Choice(NamedTuple):
    """One call of such an operator, as numpy arrays."""

    scores: Any
    indices: Any

    def is_like(self, other: Choice) -> bool:
        return (self.scores.size, self.indices.size) == (other.scores.size, other.indices.size)


class Outputs(NamedTuple):
    values: Sequence[Any]
    choices: Sequence[Choice]


def paired_scores(
    follower: Sequence[Choice], leader: Sequence[Choice]
) -> tuple[list[Any], list[Any]]:
    """The scores of the choices in which one model followed another: its own, and the leader's."""
    waiting, pairs = list(leader), []
    for choice in follower:
        if (led := next((c for c in waiting if c.is_like(choice)), None)) is not None:
            waiting = [c for c in waiting if c is not led]
            pairs.append((choice.scores, led.scores.reshape(choice.scores.shape)))
    return [own for own, _ in pairs], [led for _, led in pairs]
