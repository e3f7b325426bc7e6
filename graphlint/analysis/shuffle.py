"""The algebra of views and permutes.

A reshape leaves a flat buffer as it is, and a permute reorders it. Any chain of the two is
therefore a few `Shuffle`s between an input shape and an output shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..ir.sizes import Shape, Size, product, quotient


@dataclass(frozen=True, slots=True)
class Shuffle:
    """View a buffer as `sizes` and read its axes in `order`.

    No axis has size 1 and no two move together, so equal reorderings are equal objects.
    """

    sizes: Shape = ()
    order: tuple[int, ...] = ()

    @staticmethod
    def of(shape: Sequence[Size], order: Sequence[int]) -> Shuffle:
        kept = {axis: i for i, axis in enumerate(a for a, s in enumerate(shape) if s != 1)}
        runs: list[list[int]] = []
        for axis in (axis for axis in order if axis in kept):
            if runs and kept[runs[-1][-1]] + 1 == kept[axis]:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        if len(runs) < 2:
            return Shuffle()
        by_source = sorted(runs)
        sizes = tuple(product(shape[axis] for axis in run) for run in by_source)
        return Shuffle(sizes, tuple(by_source.index(run) for run in runs))

    def __bool__(self) -> bool:
        return bool(self.order)

    @property
    def result(self) -> Shape:
        return permuted(self.sizes, self.order)

    @property
    def inverse(self) -> Shuffle:
        return Shuffle(self.result, inverted(self.order))

    def then(self, other: Shuffle) -> Shuffle | None:
        """Both as one, unless the second cuts across the axes of the first."""
        if not self or not other:
            return self or other
        common = refine(self.result, other.sizes)
        if common is None:
            return None
        pieces, mine, theirs = common
        source = [piece for axis in inverted(self.order) for piece in mine[axis]]
        place = inverted(source)
        order = [place[piece] for axis in other.order for piece in theirs[axis]]
        return Shuffle.of(permuted(pieces, source), order)

    def on(self, shape: Shape, aim: Shape | None = None) -> tuple[int, ...] | None:
        """This as a permutation of `shape`, with unit axes where `aim` has them if that fits."""
        moving = [axis for axis, size in enumerate(shape) if size != 1]
        units = [axis for axis, size in enumerate(shape) if size == 1]
        if self:
            common = refine([shape[axis] for axis in moving], self.sizes)
            if common is None or len(common[0]) != len(moving):
                return None
            moving = [moving[piece] for axis in self.order for piece in common[2][axis]]
        pattern = aim if aim and len(aim) == len(shape) and aim.count(1) == len(units) else shape
        return tuple((units if size == 1 else moving).pop(0) for size in pattern)


def permuted(shape: Sequence[Size], order: Iterable[int]) -> Shape:
    return tuple(shape[axis] for axis in order)


def inverted(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


Refinement = tuple[list[Size], list[list[int]], list[list[int]]]


def refine(first: Sequence[Size], second: Sequence[Size]) -> Refinement | None:
    """The coarsest pieces that two shapes both group, and which pieces make each axis."""
    pieces: list[Size] = []
    left = list(first), list(second)
    groups: tuple[list[list[int]], ...] = [[] for _ in first], [[] for _ in second]
    at = [0, 0]
    while True:
        for side in (0, 1):
            while at[side] < len(left[side]) and left[side][at[side]] == 1:
                at[side] += 1
        if at[0] == len(first) or at[1] == len(second):
            return (pieces, groups[0], groups[1]) if at == [len(first), len(second)] else None
        a, b = left[0][at[0]], left[1][at[1]]
        piece = b if quotient(a, b) else a
        for side in (0, 1):
            rest = quotient(left[side][at[side]], piece)
            if not rest:
                return None
            left[side][at[side]] = rest
            groups[side][at[side]].append(len(pieces))
        pieces.append(piece)


def compose(shuffles: Iterable[Shuffle]) -> tuple[Shuffle, ...]:
    """The fewest shuffles with the same effect."""
    stack: list[Shuffle] = []
    for shuffle in shuffles:
        while stack and (both := stack[-1].then(shuffle)) is not None:
            stack.pop()
            shuffle = both
        if shuffle:
            stack.append(shuffle)
    return tuple(stack)


@dataclass(frozen=True, slots=True)
class Step:
    """A permute by `order`, or a reshape if there is none. `shape` is the result's."""

    shape: Shape
    order: tuple[int, ...] | None = None


def as_steps(start: Shape, shuffles: Sequence[Shuffle], end: Shape) -> list[Step]:
    """The shortest run of permutes and reshapes from one shape to the other."""
    steps: list[Step] = []
    shape = start
    for index, shuffle in enumerate(shuffles):
        aim = end if index == len(shuffles) - 1 else None
        order = shuffle.on(shape, aim)
        if order is None:
            back = shuffle.inverse.on(end) if aim is not None else None
            shape = shuffle.sizes if back is None else permuted(end, back)
            order = shuffle.order if back is None else inverted(back)
            steps.append(Step(shape))
        shape = permuted(shape, order)
        steps.append(Step(shape, order))
    return steps if shape == end else [*steps, Step(end)]
