"""The operands for which a result is wrong, cut down to those that matter and put into words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .difference import Element
from .grid import Grid

_SHOWN = 12
_ORDINALS = "first", "second", "third"


@dataclass(frozen=True)
class Operand:
    """It has its `values` inside the `box`, and the number `rest` elsewhere. A NaN there is any value."""

    values: Any
    grid: Grid | None = None
    rest: Any = 0
    box: tuple[slice, ...] = ()

    @property
    def array(self) -> Any:
        array = np.full(self.values.shape, self.rest).astype(self.values.dtype)
        array[self.box] = self.values[self.box]
        return array

    def __str__(self) -> str:
        values = self.values[self.box].ravel().tolist()
        ends = [_ends(self, axis) for axis in range(self.values.ndim)]
        index = ", ".join(
            ":" if end - start == size > 1 else f"{start}:{end}" if end > start + 1 else str(start)
            for (start, end), size in zip(ends, self.values.shape)
        )
        rest = None if np.isnan(self.rest) else np.array(self.rest).astype(self.values.dtype).item()
        if not values:
            return "plays no part" if rest is None else f"is {_number(rest, self.grid)} everywhere"
        is_cut = rest is not None and len(values) < self.values.size
        place = f" at [{index}]" * bool(index) + f", and {_number(rest)} elsewhere" * is_cut
        if len(set(values)) == 1:
            return f"is {_number(values[0], self.grid)}{place}"
        more = f" and {len(values) - _SHOWN:,} more" * (len(values) > _SHOWN)
        return f"is {', '.join(map(_number, values[:_SHOWN]))}{more}{place}"


def fewest(operands: Sequence[Operand], holds: Callable[[list[Any]], bool]) -> list[Operand]:
    """The operands with boxes as small as can be found, for which something still `holds`."""
    kept = list(operands)

    def accepts(slot: int, smaller: Operand) -> bool:
        tried = [*kept[:slot], smaller, *kept[slot + 1 :]]
        if is_accepted := holds([operand.array for operand in tried]):
            kept[slot] = smaller
        return is_accepted

    for slot, operand in enumerate(operands):
        if operand.values.ndim and not accepts(slot, replace(operand, box=(slice(0),))):
            for axis, size in enumerate(operand.values.shape):
                for step in (1 << bit for bit in reversed(range((size - 1).bit_length()))):
                    any(accepts(slot, own) for own in _narrower(kept[slot], axis, step, 0))
                    any(accepts(slot, own) for own in _narrower(kept[slot], axis, 0, step))
    return kept


def _narrower(operand: Operand, axis: int, before: int, after: int) -> Iterator[Operand]:
    ends = [_ends(operand, own) for own in range(operand.values.ndim)]
    ends[axis] = start, end = ends[axis][0] + before, ends[axis][1] - after
    if start < end:
        yield replace(operand, box=tuple(slice(*pair) for pair in ends))


def _ends(operand: Operand, axis: int) -> tuple[int, int]:
    part = operand.box[axis] if axis < len(operand.box) else slice(None)
    return part.indices(operand.values.shape[axis])[:2]


def in_words(
    operands: Sequence[Operand], element: Element, grid: Grid | None = None,
    noun: str = "operand", result: str = "the result",
) -> str:  # fmt: skip
    """A line for each operand, and one with both results."""
    lines = [
        f"{_name(noun, slot, len(operands))} {operand}" for slot, operand in enumerate(operands)
    ]
    place = f" at {list(element.place)}" * bool(element.place)
    got, wanted = _number(element.got, grid), _number(element.wanted, grid)
    return "\n".join([*lines, f"{result}{place} is {got}, and should be {wanted}"])


def _name(noun: str, slot: int, count: int) -> str:
    if count > len(_ORDINALS):
        return f"{noun} {slot}"
    return f"the {_ORDINALS[slot]} {noun}" if count > 1 else f"the {noun}"


def _number(value: Any, grid: Grid | None = None) -> str:
    """An integer of a quantized tensor comes with the real number that it stands for."""
    if grid:
        return f"{round(value, 2):.7g} (= {(value - grid.zero_point) * grid.scale:.5g})"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
