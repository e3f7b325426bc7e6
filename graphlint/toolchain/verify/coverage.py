"""Calls that reach all of a program: each branch, both ends of each size, and state that has wrapped."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...analysis.state import constants, is_statistic, mutated_buffers
from ...compat.programs import delegates_in
from ...errors import Declined
from ...ir.call import Call
from ...ir.mirror import Mirror
from ..fx.inputs import Inputs
from ..fx.reader import mirror_of
from ..fx.seeded import drawn, size_choices, variations
from .counters import calls_to_wrap
from .programs import ChainRunner, Unusable, run_earlier

#: The further calls may compute this many values together. A program that computes more gets only one.
_MOST_VALUES = 3 * 10**8
_MOST_CALLS = 1100
#: Calls that are made after the last one that reached new state.
_BEYOND = 3


@dataclass
class Coverage:
    calls: list[Call]
    #: What no call has reached.
    gap: str | None = None

    def require_whole(self) -> None:
        if self.gap:
            raise Declined(self.gap)


def covering(graph: Mirror, inputs: Inputs) -> Coverage:
    return graph.analysis(_covering, inputs)


def _covering(graph: Mirror, inputs: Inputs) -> Coverage:
    coverage = Coverage(inputs.calls(graph))
    sources = (mirror_of(module.original_module) for module in delegates_in(graph.origin))
    is_huge = sum(map(_values, (graph, *sources))) > _MOST_VALUES
    if is_huge and not (inputs.thorough or inputs.given or mutated_buffers(graph)):
        del coverage.calls[1:]
    known = inputs.known(graph, inputs.most_known)
    for sizes in size_choices(graph, as_declared=True):
        if _values(graph, sizes) > _MOST_VALUES:
            coverage.gap = f"a dynamic size of {max(sizes.values()):,} is too large to run"
        else:
            coverage.calls.append(drawn(graph, known, len(coverage.calls), sizes))
    if graph.nested or mutated_buffers(graph):
        explorer = _Explorer(graph, coverage)
        explorer.wrap_state(known)
        explorer.take_branches(known)
    return coverage


def _values(graph: Mirror, sizes: Mapping[Any, int] | None = None) -> int:
    """How many values one call computes."""

    def size(extent: Any) -> int:
        value = extent if isinstance(extent, int) else extent.node.expr.subs(sizes or {})
        return int(value) if isinstance(value, int) or value.is_number else 1

    computed = (node for node in graph.nodes if node.name not in constants(graph))
    shapes = (getattr(node.origin.meta.get("val"), "shape", ()) for node in computed)
    return max(sum(math.prod(map(size, shape)) for shape in shapes), 1)


class _Explorer:
    """Runs the calls so far, and adds those that reach further."""

    def __init__(self, graph: Mirror, coverage: Coverage) -> None:
        self.graph, self.coverage = graph, coverage
        self.runner = ChainRunner(graph)
        self.first = {t: v.clone() for t, v in self._state().items()}
        self.reached = {t: torch.zeros_like(v, dtype=torch.bool) for t, v in self.first.items()}
        #: The number of the last call that wrote to a part of the state for the first time.
        self.filled = 0
        self.runs = all(self._made(call, number) for number, call in enumerate(coverage.calls, 1))

    def _state(self) -> dict[str, Any]:
        state, buffers = self.runner.state, mutated_buffers(self.graph)
        return {t: v for t, v in state.items() if t in buffers and not is_statistic(t)}

    def _made(self, call: Call, number: int) -> bool:
        try:
            run_earlier(self.runner, call)
        except Unusable:
            return False
        for target, value in self._state().items():
            if ((changed := value != self.first[target]) & ~self.reached[target]).any():
                self.reached[target] |= changed
                self.filled = number
        return True

    def wrap_state(self, known: list[Call]) -> None:
        calls = self.coverage.calls
        period = calls_to_wrap(self.graph, self.first, self._state(), len(calls))
        most = min(_MOST_CALLS, _MOST_VALUES // _values(self.graph))
        while self.runs and self.first and len(calls) < max(self.filled, period) + _BEYOND:
            if max(len(calls), period) >= most:
                self.coverage.gap = (
                    f"the state does not wrap within {max(most, len(calls)):,} calls"
                )
                return
            # A cache that is full refuses the next call, and has then been written whole.
            self.runs = self._made(call := drawn(self.graph, known, len(calls)), len(calls) + 1)
            calls += [call] if self.runs else []

    def take_branches(self, known: list[Call]) -> None:
        branches = {inner.origin for graph in self.graph.walk() for *_, inner in graph.nested}
        taken, calls = self.runner.branches, self.coverage.calls
        for call in variations(self.graph, known, calls[0]):
            if taken >= branches:
                return
            before, state = set(taken), {t: v.clone() for t, v in self.runner.state.items()}
            if self._made(call, len(calls) + 1) and taken > before:
                calls.append(call)
            else:
                taken &= before
                self.runner.start_from(state)
        if missed := len(branches - taken):
            self.coverage.gap = (
                f"none of the test inputs reaches {missed} of its {len(branches)} branches"
            )
