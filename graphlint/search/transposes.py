"""The cheapest way to carry out a shuffle on this NPU.

The NPU transposes three axes in one pass, at a speed that depends on their sizes in ways that no
simple model predicts. So a shuffle is cut into passes in many ways, and Vela prices the passes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from ..analysis.shuffle import Shuffle, Step, permuted
from ..ir.mirror import Node
from ..ir.sizes import Shape, static
from ..rewrite import build
from ..rewrite.editor import Editor
from ..tosa import ops
from ..tosa.windows import scratch_graph
from ..vela.oracle import Oracle

MAX_AXIS = 65536
MAX_PASSES = 3
MAX_FACTORS = 6
PLANS_PRICED = 24
#: A shuffle within rows this short can be a convolution with a permutation matrix.
MAX_MATRIX = 256
_BRICK = 16


@dataclass(frozen=True)
class Pass:
    """One NPU operation on a `(1, H, W, C)` view: a transpose, or a shuffle of its channels.

    The shuffle takes the channels of `rows` pixels, one above the other, and makes them one pixel.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...] | None = None
    channels: Shuffle | None = None
    rows: int = 1

    @property
    def guess(self) -> int:
        """A rough cost, only to choose which passes Vela is asked about."""
        if self.order is None:
            return _padded(self.shape) * (1 + self.shape[-1] // 128)
        return max(_padded(self.shape), _padded([self.shape[axis] for axis in self.order]))


Plan = tuple[Pass, ...]


def _padded(shape: Sequence[int]) -> int:
    return math.prod(shape[:-1]) * -(-shape[-1] // _BRICK) * _BRICK


def whole_sizes(shuffle: Shuffle) -> tuple[int, ...]:
    return static(shuffle.sizes) or ()


def halves(size: int) -> tuple[int, int]:
    """The most even way to write a size as a product."""
    small = next(d for d in range(math.isqrt(size), 0, -1) if size % d == 0)
    return small, size // small


def _inner_factor(size: int) -> int | None:
    return next((d for d in (16, 32, 24, 28, 20, 14, 12, 8) if size % d == 0 and size > d), None)


def gather_order(shuffle: Shuffle, length: int) -> ops.Array:
    """The source position of each element that a shuffle writes."""
    index = np.arange(length)
    return (
        index.reshape(whole_sizes(shuffle)).transpose(shuffle.order).ravel() if shuffle else index
    )


def _passes(shuffle: Shuffle, dtype: str) -> Iterator[Pass]:
    """The ways to do a shuffle in one pass."""
    sizes = whole_sizes(shuffle)
    if len(sizes) == 3:
        yield Pass((1, *sizes), (0, *(axis + 1 for axis in shuffle.order)))
    elif len(sizes) == 2:
        rows, columns = sizes
        yield Pass((1, 1, rows, columns), (0, 1, 3, 2))
        yield Pass((1, *halves(rows), columns), (0, 3, 1, 2))
        yield Pass((1, rows, *halves(columns)), (0, 2, 3, 1))
        yield Pass((1, rows, 1, columns), (0, 3, 2, 1))
        if dtype == "int8" and rows < _BRICK // 2 and (inner := _inner_factor(columns)):
            within = Shuffle((rows, inner), (1, 0))
            yield Pass((1, rows, columns // inner, inner), channels=within, rows=rows)
    if dtype == "int8" and shuffle.order[0] == 0 and math.prod(sizes[1:]) <= MAX_MATRIX:
        within = Shuffle(sizes[1:], tuple(axis - 1 for axis in shuffle.order[1:]))
        yield Pass((1, *halves(sizes[0]), math.prod(sizes[1:])), channels=within)


def _fitting(shuffle: Shuffle, dtype: str) -> list[Pass]:
    return [one for one in _passes(shuffle, dtype) if max(one.shape) <= MAX_AXIS]


def _first_steps(sizes: tuple[int, ...]) -> Iterator[Shuffle]:
    """Every exchange of two or three runs of axes."""
    for count in (1, 2):
        for cuts in combinations(range(1, len(sizes)), count):
            runs = [math.prod(sizes[a:b]) for a, b in zip((0, *cuts), (*cuts, len(sizes)))]
            yield from filter(None, (Shuffle.of(runs, o) for o in permutations(range(count + 1))))


def _factorings(shuffle: Shuffle, dtype: str, passes: int) -> Iterator[tuple[Shuffle, ...]]:
    if _fitting(shuffle, dtype):
        yield (shuffle,)
    if passes == 1:
        return
    sizes = whole_sizes(shuffle)
    views = [sizes]
    if len(sizes) <= 3:
        # A short axis is slow to move on its own; a piece of its long neighbour can go along.
        for axis, size in enumerate(sizes):
            if (inner := _inner_factor(size)) and min(sizes) < _BRICK // 2:
                views.append((*sizes[:axis], size // inner, inner, *sizes[axis + 1 :]))
    for first in dict.fromkeys(step for view in views for step in _first_steps(view)):
        rest = first.inverse.then(shuffle)
        if rest and _fitting(first, dtype):
            yield from ((first, *more) for more in _factorings(rest, dtype, passes - 1))


def _candidates(shuffle: Shuffle, dtype: str) -> list[tuple[Shuffle, ...]]:
    factors = len(shuffle.sizes)
    if factors > MAX_FACTORS:
        return []
    depth = 2 if factors <= 3 else MAX_PASSES
    found = set(_factorings(shuffle, dtype, depth))
    if factors <= 3:
        found |= {tuple(s.inverse for s in f[::-1]) for f in _factorings(shuffle.inverse, dtype, 2)}
    usable = [f for f in found if all(_fitting(step, dtype) for step in f)]

    def guess(factoring: tuple[Shuffle, ...]) -> tuple[int, str]:
        cost = sum(min(one.guess for one in _fitting(step, dtype)) for step in factoring)
        return cost, repr(factoring)

    return sorted(usable, key=guess)[:PLANS_PRICED]


def best_plans(oracle: Oracle, shuffle: Shuffle, dtype: str) -> list[Plan]:
    """Plans for a shuffle, cheapest first by Vela's price for their passes alone."""
    key = "plans", shuffle, dtype
    if key not in oracle.memory:
        factorings = _candidates(shuffle, dtype)
        cycles = _price_passes(
            oracle, (p for f in factorings for s in f for p in _fitting(s, dtype)), dtype
        )
        plans = [
            tuple(min(_fitting(s, dtype), key=cycles.__getitem__) for s in f) for f in factorings
        ]
        costs = {plan: sum(map(cycles.__getitem__, plan)) for plan in plans}
        oracle.memory[key] = sorted(
            (plan for plan in costs if costs[plan] < math.inf), key=costs.__getitem__
        )
    best: list[Plan] = oracle.memory[key]
    return best


def _price_passes(oracle: Oracle, passes: Iterable[Pass], dtype: str) -> dict[Pass, float]:
    """One run of Vela prices them all, side by side in one graph."""
    known: dict[Pass, float] = oracle.memory.setdefault(("passes", dtype), {})
    asked = [one for one in dict.fromkeys(passes) if one not in known]
    if not asked:
        return known
    editor = scratch_graph([one.shape for one in asked], dtype)
    made = []
    for slot, (one, node) in enumerate(zip(asked, editor.mirror.nodes)):
        result = _take(editor, node, one, node)
        editor.set_output(slot, result)
        made.append([result, *([editor[result.inputs[0]]] if one.channels else [])])
    price = oracle.try_price(editor.finish())
    known.update((one, (price and price.of(nodes)) or math.inf) for one, nodes in zip(asked, made))
    return known


def carry_out(editor: Editor, value: Node, plan: Iterable[Pass], shape: Shape, like: Node) -> Node:
    for one in plan:
        value = _take(editor, value, one, like)
    return _viewed(editor, value, shape, like)


def _viewed(editor: Editor, value: Node, shape: Shape, like: Node) -> Node:
    return value if value.shape == shape else build.take_steps(editor, value, [Step(shape)], like)


def _take(editor: Editor, value: Node, one: Pass, like: Node) -> Node:
    if one.order is not None:
        step = Step(permuted(one.shape, one.order), one.order)
        return build.take_steps(editor, _viewed(editor, value, one.shape, like), [step], like)
    assert one.channels
    width = one.rows * one.shape[-1]
    matrix = np.eye(width, dtype=np.int8)[gather_order(one.channels, width)]
    kernel = matrix.reshape(width, one.rows, 1, -1)
    return ops.picked_by(editor, _viewed(editor, value, one.shape, like), kernel)
