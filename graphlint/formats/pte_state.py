"""The state that a `.pte`'s methods share, and how it gets its first contents."""

from __future__ import annotations

from .flat import Table
from .pte_file import KERNEL, TENSOR

#: With `share_mutable_buffers`, ExecuTorch plans all methods' state in the arena of this number.
SHARED_ARENA = 2


def shared_size(plan: Table) -> int | None:
    """That arena's size. A planner of the user's own may use its number for ordinary tensors."""
    sizes, values = plan.numbers(8, "q"), plan.tables(2)
    if len(sizes) != SHARED_ARENA + 1:
        return None
    has_inputs = any(shared_offset(values[index]) is not None for index in plan.numbers(3, "i"))
    return None if has_inputs else sizes[SHARED_ARENA]


def shared_offset(value: Table) -> int | None:
    place = value.required(1).table(6) if value.number(0, "B") == TENSOR else None
    return place.number(1, "I") if place and place.number(0, "I") == SHARED_ARENA else None


def has_prologue(plan: Table) -> bool:
    """Whether the first chain of instructions only starts the shared state, as a fix arranges."""
    chains = plan.tables(5)
    if len(chains) < 2 or not (steps := chains[0].tables(2)) or steps[0].number(0, "B") != KERNEL:
        return False
    operands = steps[0].required(1).numbers(1, "i")
    return bool(operands) and shared_offset(plan.tables(2)[operands[0]]) is not None


def reset_by_loading(plan: Table, plans: list[Table]) -> list[int]:
    """The values that loading this method writes, and that another method has too."""
    if (size := shared_size(plan)) is None:
        return []
    others = [other for other in plans if other is not plan and shared_size(other) == size]
    theirs = {shared_offset(value) for other in others for value in other.tables(2)} - {None}
    values = enumerate(plan.tables(2))
    return [i for i, v in values if shared_offset(v) in theirs and v.required(1).number(5, "I")]
