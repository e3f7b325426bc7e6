"""Running TOSA graphs on the reference model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..errors import Declined, ToolFailed
from ..formats.tosa_writer import tosa_bytes
from ..ir.mirror import Mirror
from ..ir.shelf import Shelf
from ..native.worker import Job, Worker
from .ops import NUMPY_TYPES, Array, dims
from .stretches import in_stretches, one_slice


def require_valid(mirror: Mirror, worker: Worker) -> None:
    """Raises Declined for a graph that TOSA does not allow. Nothing is run."""
    _call(worker, "validate", tosa_bytes(mirror))


def run(
    mirror: Mirror, runs: Sequence[Sequence[Array]], worker: Worker
) -> list[list[Array] | None]:
    """The outputs for each set of inputs, or None where TOSA leaves the result undefined."""
    return worker.each(partial(outputs, mirror), runs)


def outputs(
    mirror: Mirror, worker: Worker, inputs: Sequence[Array], shelf: Shelf | None = None
) -> list[Array] | None:
    """One run. With a `shelf`, a large graph's results are put there as they come."""
    if not (stretches := mirror.analysis(in_stretches)):
        return _at_once(mirror, worker, inputs)
    values = dict(zip((node.name for node in mirror.user_inputs), inputs))
    last_read = {node.name: stretch for stretch in stretches for node in stretch.user_inputs}
    for stretch in stretches:
        results = _slice_by_slice(
            stretch, worker, [values[node.name] for node in stretch.user_inputs]
        )
        if results is None:
            return None
        values |= zip(
            (v.name for v in stretch.outputs), map(shelf.put, results) if shelf else results
        )
        values = {
            n: v
            for n, v in values.items()
            if n in mirror.returned or last_read.get(n) is not stretch
        }
    return [values[value.name] for value in mirror.outputs]


def _slice_by_slice(mirror: Mirror, worker: Worker, inputs: Sequence[Array]) -> list[Array] | None:
    if [node.op for node in mirror.nodes] == ["input", "reshape"]:
        return [np.reshape(inputs[0], dims(mirror.nodes[1]))]
    if not (sliced := mirror.analysis(one_slice)):
        return _at_once(mirror, worker, inputs)
    graph, axis, count = sliced
    pieces = (np.split(v, count, axis) if v.shape[axis] > 1 else [v] * count for v in inputs)
    runs = [run for piece in zip(*pieces) if (run := _at_once(graph, worker, piece))]
    return [np.concatenate(parts, axis) for parts in zip(*runs)] if len(runs) == count else None


def _at_once(mirror: Mirror, worker: Worker, inputs: Sequence[Array]) -> list[Array] | None:
    results = [mirror[value.name] for value in mirror.outputs]
    if any(node.dtype not in NUMPY_TYPES for node in results + mirror.user_inputs):
        raise Declined("the graph has an input or output type that cannot be compared")
    given = [np.ascontiguousarray(value) for value in inputs]
    if (raw := _call(worker, "reference", tosa_bytes(mirror), given)) is None:
        return None
    return [np.frombuffer(data, n.dtype).reshape(dims(n)) for data, n in zip(raw, results)]


def _call(worker: Worker, job: Job, *args: Any) -> Any:
    try:
        return worker.call(job, *args)[0]
    except ToolFailed as failure:
        raise Declined(f"the TOSA reference model {failure}") from failure
