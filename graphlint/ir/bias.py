"""Errors that are each small enough for rounding, but lie on one side too often."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .difference import Element

#: The mean error that is allowed, in steps. Ties that all round up give a quarter, and cutting off a half.
MEAN_STEPS = 1 / 3
#: Chance may add this many standard errors, and no error counts as surer than half a step.
_CHANCE, _LEAST_SPREAD = 5, 0.5
_FEWEST = 16


class Bias(NamedTuple):
    """`size` different values are off by `mean` steps on average."""

    mean: float
    size: int
    worst: Element

    def __str__(self) -> str:
        side = "high" if self.mean > 0 else "low"
        return f"is too {side} by {abs(self.mean):.2f} steps on average, over {self.size:,} values"


def bias(exact: Any, got: Any, errors: Any) -> Bias | None:
    """In all values, in their lower or upper half, or in one row or channel. A NaN says nothing.

    Equal values err alike, so each counts once.
    """
    is_known = ~np.isnan(errors)
    errors = np.where(is_known, errors, 0)
    for group in _groups(exact, errors, is_known) if errors.any() else ():
        places = np.flatnonzero(group & is_known)
        if not _is_biased(errors.flat[places]):
            continue
        places = places[np.unique(exact.flat[places], return_index=True)[1]]
        if _is_biased(own := errors.flat[places]):
            worst = places[(own.mean() * (got.flat[places] - exact.flat[places])).argmax()]
            return Bias(float(own.mean()), len(own), Element.at(worst, exact, got))
    return None


def _is_biased(errors: Any) -> bool:
    if errors.size < _FEWEST:
        return False
    chance = _CHANCE * max(errors.std(), _LEAST_SPREAD) / errors.size**0.5
    return bool(abs(errors.mean()) > MEAN_STEPS + chance)


def _groups(exact: Any, errors: Any, is_known: Any) -> Iterator[Any]:
    yield True
    yield (is_upper := exact > exact.mean(where=is_known))
    yield ~is_upper
    for axis in range(errors.ndim):
        others = tuple(own for own in range(errors.ndim) if own != axis)
        sums, counts = errors.sum(others, keepdims=True), is_known.sum(others, keepdims=True)
        excess = (abs(sums) - MEAN_STEPS * counts) / np.sqrt(counts + 1)
        yield np.arange(excess.size).reshape(excess.shape) == excess.argmax()
