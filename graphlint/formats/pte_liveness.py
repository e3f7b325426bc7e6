"""Values of a `.pte` that its memory plan lets a branch or a loop overwrite before they are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

#: An arena's number, and the first byte and the one after the last.
Place = tuple[int, int, int]
#: What is known before an instruction: (value, the tensor that it stands for, what overwrote that).
Facts = frozenset[tuple[int, int, int | None]]


class Step(NamedTuple):
    """One instruction. A move has its source as the one value that it reads."""

    reads: Sequence[int] = ()
    writes: Sequence[int] = ()
    is_move: bool = False
    #: The instructions that can follow it.
    next: Sequence[int] = ()
    #: Whether it may write over what it reads, as an elementwise kernel may.
    is_in_step: bool = True


def overwritten(steps: Sequence[Step], places: Mapping[int, Place]) -> dict[int, int]:
    """Each such value, with the value that overwrites it on some path."""

    def overlap(a: int, b: int) -> bool:
        (arena, start, end), (other, low, high) = places[a], places[b]
        return a != b and arena == other and start < high and low < end

    def after(step: Step, facts: Facts) -> Facts:
        kept = {fact for fact in facts if fact[0] not in step.writes}
        if step.is_move:
            return frozenset(kept | {(step.writes[0], *f[1:]) for f in facts if f[0] == step.reads[0]})  # fmt: skip
        fresh = [value for value in step.writes if value in places]
        kept = {
            (value, tensor, next((w for w in fresh if overlap(tensor, w)), None) if by is None else by)
            for value, tensor, by in kept
        }  # fmt: skip
        return frozenset(kept | {(value, value, None) for value in fresh})

    before: dict[int, Facts] = {0: frozenset()}
    waiting = [0]
    while waiting:
        at = waiting.pop()
        facts = after(steps[at], before[at])
        for target in (target for target in steps[at].next if 0 <= target < len(steps)):
            if target not in before or not facts <= before[target]:
                before[target] = before.get(target, facts) | facts
                waiting.append(target)
    found = {}
    for at, facts in sorted(before.items()):
        step = steps[at]
        for value, _, by in facts if step.is_in_step else after(step, facts):
            if by is not None and value in step.reads and not step.is_move:
                found[value] = by
    return found
