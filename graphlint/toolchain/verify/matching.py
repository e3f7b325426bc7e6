"""Finding a tensor among another program's, whatever its name and layout have become."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ...ir.difference import Difference, blocks, difference
from ...tosa.ops import Array

_SAMPLES = 48
_LARGEST_RANK = 6
#: A near miss is kept only if it is this close, beside how much the values vary.
_LOOSE, _CLOSE = 0.5, 0.05


class Layout(NamedTuple):
    """How another program's tensor gets this `shape`: as a `view` whose axes are put in an `order`."""

    view: Sequence[int]
    order: Sequence[int]
    shape: Sequence[int]

    def arranged(self, values: Any) -> Any:
        return values.reshape(self.view).transpose(self.order).reshape(self.shape)


class Match(NamedTuple):
    """`excess` is the mean error beyond the wanted tensor's own rounding, over its spread."""

    name: str
    layout: Layout
    values: Array
    excess: float


@dataclass
class Expected:
    """A tensor as the earlier program computes it: `exact` before it is rounded to `own`.

    `outliers` may pass the tolerance, where that is only an estimate.
    """

    exact: Array
    own: Array
    tolerance: Any
    outliers: int = 0

    @cached_property
    def _is_cared(self) -> Array:
        return np.broadcast_to(np.isfinite(self.tolerance), self.exact.shape)

    @cached_property
    def _mean(self) -> float:
        known = self._is_cared & (self.own == self.own)
        return float(self.own.mean(dtype=float, where=known)) if known.any() else 0

    def _distance(self, own: Array, is_cared: Array) -> Array:
        """How far each value is from the mean."""
        return np.nan_to_num(np.where(is_cared, abs(own.astype(np.float32) - self._mean), 0))

    @cached_property
    def _spread(self) -> float:
        return float(
            sum(self._distance(*block).sum() for block in blocks(self.own, self._is_cared))
        )

    @cached_property
    def _places(self) -> Array:
        """The values that tell layouts apart best, and some others."""
        size = self.exact.size
        some, step = np.random.default_rng(0).integers(0, size, _SAMPLES), size // 4096 + 1
        distances = self._distance(self.own.flat[::step], self._is_cared.flat[::step])
        return np.concatenate([np.argsort(distances)[-_SAMPLES:] * step, some])

    def against(self, values: Array) -> Difference | None:
        found = difference(self.exact, values.astype(self.exact.dtype), self.tolerance)
        return found if found and found.count > self.outliers else None

    def has_the_values_of(self, other: Array) -> bool:
        """In any order at all."""
        if not self._is_cared.all():
            return True
        mine, theirs = np.sort(self.exact, None), np.sort(other, None)
        return int((abs(mine - theirs) > np.max(self.tolerance)).sum()) <= self.outliers

    def best_of(self, candidates: Iterable[tuple[str, Array]]) -> Match | None:
        best = None
        for name, values in candidates:
            for layout in self.layouts(values):
                if np.array_equal(arranged := layout.arranged(values), self.own):
                    return Match(name, layout, arranged, 0.0)
                excess = self._excess(arranged)
                if excess <= (best.excess if best else _LOOSE) and not self.against(arranged):
                    best = Match(name, layout, arranged, excess)
                    if excess <= _CLOSE:
                        return best
        return best

    def _excess(self, values: Array) -> float:
        with np.errstate(all="ignore"):
            excess = sum(
                np.where(is_cared, abs(theirs - exact) - abs(own - exact), 0).sum(dtype=float)
                for exact, own, theirs, is_cared in blocks(
                    self.exact, self.own, values, self._is_cared
                )
            )
        # Where all values are alike, any layout is as good as another.
        return float(excess / self._spread) if self._spread else float(excess > 0) * _LOOSE

    def layouts(self, values: Array) -> Iterator[Layout]:
        """The two orders of axes in which a sample of the values fits best."""
        shape = self.exact.shape
        if np.array_equal(values.reshape(shape), self.own):
            yield Layout([values.size], [0], shape)
            return
        views, sizes, strides = _layouts(values.shape, shape)
        inner = np.cumprod(sizes[:, ::-1], 1)[:, ::-1] // sizes
        at = (self._places[:, None, None] // inner % sizes * strides).sum(2)
        with np.errstate(all="ignore"):
            errors = abs(values.ravel()[at] - self.exact.ravel()[self._places, None])
        errors = np.where(self._is_cared.flat[self._places][:, None], errors, 0).sum(0)
        for index in np.argsort(errors, kind="stable")[:2]:
            view, order = views[index]
            yield Layout(view, order, shape)


@lru_cache(256)
def _layouts(theirs: tuple[int, ...], ours: tuple[int, ...]) -> tuple[list[Any], Array, Array]:
    """Each order of either tensor's axes, with the sizes and strides in which it reads `theirs`."""
    first, second = ([size for size in shape if size != 1] or [1] for shape in (theirs, ours))
    views: list[Any] = [([math.prod(first)], (0,))]
    if len(first) <= _LARGEST_RANK:
        views += [(first, order) for order in permutations(range(len(first)))][1:]
    if len(second) <= _LARGEST_RANK:
        for order in list(permutations(range(len(second))))[1:]:
            view = [second[axis] for axis in order]
            views += [(view, tuple(np.argsort(order)))] if view != first else []
    sizes = np.ones((len(views), _LARGEST_RANK), int)
    strides = np.zeros_like(sizes)
    for row, (view, order) in enumerate(views):
        sizes[row, : len(view)] = [view[axis] for axis in order]
        strides[row, : len(view)] = [math.prod(view[axis + 1 :]) for axis in order]
    return views, sizes, strides
