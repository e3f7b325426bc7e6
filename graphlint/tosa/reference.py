"""Running TOSA graphs on the reference model."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import Declined, ToolFailed
from ..formats.tosa_writer import is_writable, tosa_bytes
from ..ir.mirror import Mirror, Ref, plain_specs
from ..native.worker import Worker
from .ops import NUMPY_TYPES, Array, dims
from .windows import cut_out, is_wide

#: The reference model takes four bytes or more for an element, so a large graph runs in stretches.
MAX_ELEMENTS = 2**24
#: Tensors by their nodes' names.
Values = dict[str, Array]


def run(
    mirror: Mirror, runs: Sequence[Sequence[Array]], worker: Worker
) -> list[list[Array] | None]:
    """The outputs for each set of inputs, or None where TOSA leaves the result undefined."""
    return worker.each(partial(_outputs, mirror), runs)


def _outputs(mirror: Mirror, worker: Worker, inputs: Sequence[Array]) -> list[Array] | None:
    if not (stretches := mirror.analysis(_stretches)):
        return _at_once(mirror, worker, inputs)
    values = dict(zip((node.name for node in mirror.user_inputs), inputs))
    last_read = {node.name: stretch for stretch in stretches for node in stretch.user_inputs}
    for stretch in stretches:
        results = _at_once(stretch, worker, [values[node.name] for node in stretch.user_inputs])
        if results is None:
            return None
        values |= zip((value.name for value in stretch.outputs), results)
        values = {
            n: v
            for n, v in values.items()
            if n in mirror.returned or last_read.get(n) is not stretch
        }
    return [values[value.name] for value in mirror.outputs]


def _stretches(mirror: Mirror) -> list[Mirror]:
    """None for a graph that runs at once."""
    if not is_writable(mirror) or any(mirror[name].op == "const" for name in mirror.returned):
        return []
    stretches, size, waiting = [set[str]()], 0, set[str]()
    for node in (node for node in mirror.nodes if node.inputs):
        stretches[-1].add(node.name)
        size += math.prod(dims(node))
        # NumPy has no type for int48, so such a value stays with its readers.
        waiting |= {user.name for user in mirror.users(node) if node.dtype not in NUMPY_TYPES}
        waiting.discard(node.name)
        if size > MAX_ELEMENTS and not waiting and not is_wide(node):
            stretches, size = [*stretches, set()], 0
    parts = [cut_out(mirror, names) for names in stretches if names]
    return parts if len(parts) > 1 else []


def _at_once(mirror: Mirror, worker: Worker, inputs: Sequence[Array]) -> list[Array] | None:
    results = [mirror[value.name] for value in mirror.outputs]
    if any(node.dtype not in NUMPY_TYPES for node in results + mirror.user_inputs):
        raise Declined("the graph has an input or output type that cannot be compared")
    given = [np.ascontiguousarray(value) for value in inputs]
    try:
        raw, _ = worker.call("reference", tosa_bytes(mirror), given)
    except ToolFailed as failure:
        raise Declined(f"the TOSA reference model {failure}") from failure
    if raw is None:
        return None
    return [np.frombuffer(data, n.dtype).reshape(dims(n)) for data, n in zip(raw, results)]


def evaluate(
    mirror: Mirror, names: Sequence[str], runs: Sequence[Values], worker: Worker
) -> list[Values | None]:
    """These tensors for each run. Only what does not follow from a run's known values is computed."""
    cones = {known: _cone(mirror, names, known) for known in set(map(frozenset, runs))}

    def complete(own: Worker, known: Values) -> Values | None:
        cone = cones[frozenset(known)]
        inputs = [known[node.name] for node in cone.user_inputs]
        results = _outputs(cone, own, inputs) if cone.outputs else []
        return (
            None if results is None else known | dict(zip((v.name for v in cone.outputs), results))
        )

    return worker.each(complete, runs)


def _cone(mirror: Mirror, names: Sequence[str], known: frozenset[str]) -> Mirror:
    missing = [name for name in dict.fromkeys(names) if name not in known]
    return returning(cut_out(mirror, ancestry(mirror, missing, known) - known), missing)


def ancestry(mirror: Mirror, names: Sequence[str], known: Container[str]) -> set[str]:
    """These values and all that they are computed from, back to known ones."""
    found = set(names)
    for node in reversed(mirror.nodes):
        found.update(node.inputs if node.name in found and node.name not in known else ())
    return found


def returning(mirror: Mirror, names: Sequence[str]) -> Mirror:
    """The same graph with other outputs."""
    outputs = tuple(map(Ref, names))
    return replace(mirror, outputs=outputs, output_specs=plain_specs(outputs), origin=None)
