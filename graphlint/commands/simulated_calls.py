"""The calls of `simulate`, from the user's files or from a bundled program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
from ..formats.arrays import as_npy, as_npz
from ..formats.bundle import Case
from ..formats.interface_record import Port, recorded
from ..formats.refusal import naming
from ..ir.mirror import Mirror, Node, Ref
from .samples import Samples, arrays_in, files_in
from .simulate import Simulator, bundled_cases, interface_of, run_as_model

#: What `-o` can write.
OUTPUT_SUFFIXES = (".npz", ".npy", ".bin", "")


def simulated(
    simulator: Simulator,
    method: str,
    inputs: Sequence[Path],
    expect: Path | None,
    remarks: list[str],
) -> tuple[int, Iterator[tuple[Case, list[Any]]]]:
    """The number of calls, and each call with its outputs as it is made."""
    bundled = [] if inputs else bundled_cases(simulator)
    graph = interface_of(simulator, next((case.method for case in bundled), method))
    samples = Samples.for_method(inputs, graph.user_inputs)
    remarks += samples.doubts()
    count = len(samples) or len(bundled) or 1
    given = ((Case(method, call, []), is_raw) for call, is_raw in samples.with_layouts())
    cases = given if inputs else ((case, True) for case in bundled or [Case(method, [], [])])
    expected = _expected(expect, graph, count, remarks) if expect else repeat([])

    def outputs(case: Case, is_raw: bool) -> list[Any]:
        if not inputs:
            results = simulator.run(*case.inputs, method=case.method)
            pairs = zip(recorded(graph)[1], case.expected if expect else ())
            in_floats = any(port.grid and value.dtype.kind == "f" for port, value in pairs)
            return list(map(Port.to_model, recorded(graph)[1], results)) if in_floats else results
        slots = zip(samples.wanted, case.inputs)
        in_floats = any(node.marks.grid and value.dtype.kind == "f" for node, value in slots)
        return run_as_model(simulator, method, recorded(graph, is_raw), case.inputs, in_floats)

    def made() -> Iterator[tuple[Case, list[Any]]]:
        """A runner tests each method of a bundled program just after loading."""
        for _, own in groupby(zip(cases, expected), lambda pair: pair[0][0].method):
            simulator.reset()
            for (case, is_raw), wanted in own:
                case = case._replace(expected=wanted or case.expected)
                yield case, outputs(case, is_raw)

    return count, made()


def _expected(path: Path, graph: Mirror, count: int, remarks: list[str]) -> Iterable[list[Any]]:
    """The outputs of one call are those of the last. Their types are compared, not converted."""
    ends = [graph[end.name] if isinstance(end, Ref) else Node("", "") for end in graph.outputs]
    samples = Samples([path], ends, are_outputs=True)
    remarks += samples.doubts()
    if count == 1 and not samples.fit():
        # Other shapes are a difference like any other.
        arrays = [a for file in files_in([path]) for a in arrays_in(file, ends, True).values()]
        with naming(path):
            if not arrays:
                raise GraphlintError("holds no array to compare with")
            return [[array.whole() for array in arrays]]
    if len(samples) not in (1, count):
        raise GraphlintError(f"{path}: holds the outputs of {len(samples)} calls, and {count} ran")
    return chain(repeat([], count - len(samples)), samples)


def as_file(calls: Sequence[Sequence[Any]], path: Path) -> bytes:
    """Each output of several calls is stacked. Where their shapes differ, they follow each other."""
    arrays = [value for call in calls for value in call]
    if path.suffix.lower() == ".bin":
        return b"".join(array.tobytes() for array in arrays)
    if len(calls) > 1 and len({tuple(value.shape for value in call) for call in calls}) == 1:
        arrays = [np.stack(values) for values in zip(*calls)]
    if path.suffix.lower() != ".npy":
        return as_npz(arrays)
    if len(arrays) != 1:
        raise GraphlintError(
            f"{path}: an .npy holds one array, and there are {len(arrays)}; write an .npz"
        )
    return as_npy(arrays[0])
