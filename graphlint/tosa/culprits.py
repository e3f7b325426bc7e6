"""The few operators of a TOSA graph that a tool fails on."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..analysis.shrinking import shortest_prefix
from ..formats.tosa_writer import is_writable
from ..ir.mirror import Mirror, Node
from .windows import is_wide, part

#: A half begins this many operators early, since a fault takes a few that lie close together.
_OVERLAP = 32


def culprits(mirror: Mirror, fails: Callable[[Mirror], bool]) -> tuple[list[Node], list[Node]]:
    """The shortest prefix of a failing graph that fails too, and a few of its last operators that do."""
    import networkx as nx

    operators = [node for node in mirror.nodes if node.inputs]
    if not operators or not is_writable(mirror):
        return [], []
    prefix = _failing_prefix(operators, lambda nodes: fails(part(mirror, nodes)))
    nearest_first = nx.bfs_tree(mirror.graph, prefix[-1].name, reverse=True)
    cone = [mirror[name] for name in nearest_first if mirror[name].inputs]

    def fewest(nodes: list[Node]) -> list[Node]:
        return shortest_prefix(nodes, lambda some: fails(part(mirror, some)))

    few = part(mirror, fewest(cone) or fewest(prefix[::-1]) or prefix).by_name
    return prefix, [node for node in operators if node.name in few and few[node.name].inputs]


def _failing_prefix(operators: list[Node], fails: Callable[[list[Node]], bool]) -> list[Node]:
    """Halves of a long graph are quicker to try than its prefixes, so they make the first guess."""
    ends = [i + 1 for i, n in enumerate(operators[:-1]) if not is_wide(n)] + [len(operators)]

    def fails_up_to(index: int, start: int = 0) -> bool:
        return fails(operators[start : ends[index]])

    low, high = 0, len(ends) - 1
    if len(operators) > 4 * _OVERLAP:
        while low < high:
            middle, start = (low + high) // 2, max(ends[low] - _OVERLAP, 0)
            low, high = (low, middle) if fails_up_to(middle, start) else (middle + 1, high)
        if not fails_up_to(high):
            low, high = min(high + 1, len(ends) - 1), len(ends) - 1
        elif high and fails_up_to(high - 1):
            low, high = 0, high - 1
    return operators[: ends[bisect_left(range(high), True, low, key=fails_up_to)]]


def repeats(mirror: Mirror, nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Later places with these operators, wired alike, as in the other blocks of a model."""
    operators = [node for node in mirror.nodes if node.inputs]
    taken = set(nodes)
    places = [at for at, node in enumerate(operators) if node in taken]
    wiring = _wiring(part(mirror, nodes))
    for shift in range(1, len(operators) - places[-1]):
        if all(operators[at + shift].op == operators[at].op for at in places):
            others = [operators[at + shift] for at in places]
            if taken.isdisjoint(others) and _wiring(part(mirror, others)) == wiring:
                taken.update(others)
                yield others


def _wiring(mirror: Mirror) -> list[Any]:
    return [(n.op, n.dtype, [mirror.position[name] for name in n.inputs]) for n in mirror.nodes]
