"""The calls of `simulate`, from the user's files or from a bundled program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
from ..formats.arrays import packed
from ..formats.bundle import Case
from ..formats.refusal import naming
from ..ir.mirror import Mirror, Node, Ref
from .samples import Samples, arrays_in, files_in
from .simulate import Simulator, bundled_cases, interface_of, run_on_floats


def simulated(
    simulator: Simulator, method: str, inputs: Sequence[Path], expect: Path | None
) -> tuple[int, Iterator[tuple[Case, list[Any]]]]:
    """The number of calls, and each call with its outputs as it is made."""
    cases: Iterable[Case] = [] if inputs else bundled_cases(simulator)
    graph = interface_of(simulator, next((case.method for case in cases), method))
    samples = Samples(inputs, graph.user_inputs)
    count = len(samples) or len(list(cases)) or 1
    cases = (Case(method, call, []) for call in samples) if inputs else cases or [Case(method, [], [])]  # fmt: skip
    if expect:
        expected = _expected(expect, graph, count)
        cases = (case._replace(expected=own or case.expected) for case, own in zip(cases, expected))

    def outputs(case: Case) -> list[Any]:
        slots = zip(graph.user_inputs, case.inputs)
        if inputs and any(node.marks.grid and value.dtype.kind == "f" for node, value in slots):
            return run_on_floats(simulator, graph, case.inputs)
        return simulator.run(*case.inputs, method=case.method)

    def made() -> Iterator[tuple[Case, list[Any]]]:
        """A runner tests each method of a bundled program just after loading."""
        for _, own in groupby(cases, lambda case: case.method):
            simulator.reset()
            yield from ((case, outputs(case)) for case in own)

    return count, made()


def _expected(path: Path, graph: Mirror, count: int) -> Iterable[list[Any]]:
    """The outputs of one call are those of the last. Their types are compared, not converted."""
    ends = [graph[end.name] if isinstance(end, Ref) else Node("", "") for end in graph.outputs]
    samples = Samples([path], [Node(n.name, "", shape=n.shape, marks=n.marks) for n in ends])
    if count == 1:
        with naming(path):
            return [[array.whole() for file in files_in([path]) for array in arrays_in(file)]]
    if len(samples) not in (1, count):
        raise GraphlintError(f"{path}: holds the outputs of {len(samples)} calls, and {count} ran")
    return chain(repeat([], count - len(samples)), samples)


def as_file(calls: Sequence[Sequence[Any]]) -> bytes:
    """Each output of several calls is stacked. Where their shapes differ, they follow each other."""
    if len(calls) > 1 and len({tuple(value.shape for value in call) for call in calls}) == 1:
        return packed([np.stack(values) for values in zip(*calls)])
    return packed([value for call in calls for value in call])
