"""Finding the few items of a list that make something fail, in few tries."""

from __future__ import annotations

from bisect import bisect_left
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


def shortest_prefix(items: list[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Empty if none fails. Short lists are quickest to try, so the length doubles from one."""
    low, high = 0, 1
    while not fails(items[:high]):
        if high >= len(items):
            return []
        low, high = high, min(2 * high, len(items))
    more = bisect_left(range(low + 1, high), True, key=lambda count: fails(items[:count]))
    return items[: low + 1 + more]


def without_runs(items: list[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Drop ever shorter runs of items while the rest still fails, until no single item can go."""
    size = max(len(items) // 2, 1)
    while True:
        count = len(items)
        for end in range(count, 0, -size):
            rest = items[: max(end - size, 0)] + items[end:]
            items = rest if fails(rest) else items
        if size == 1 and len(items) == count:
            return items
        size = max(min(size // 2, len(items) // 2), 1)
