"""Finding the few bad ones among many things that are cheapest to try together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..errors import Declined

T = TypeVar("T")


def refusals(
    items: Sequence[T], attempt: Callable[[Sequence[T]], object], patience: int
) -> Iterator[tuple[T, str]]:
    """Attempt all items, and then the halves of what is declined. Yields each one left, with why.

    After `patience` failures, a group that fails is left whole.
    """
    waiting = [items] if items else []
    while waiting:
        group = waiting.pop()
        try:
            attempt(group)
        except Declined as reason:
            patience -= 1
            if len(group) == 1 or patience < 0:
                yield from ((item, str(reason)) for item in group)
            else:
                waiting += [group[len(group) // 2 :], group[: len(group) // 2]]
