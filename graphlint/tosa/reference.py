"""Running TOSA graphs on the reference model, and proving that two of them agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import Declined, ToolFailed
from ..formats.tosa_writer import tosa_bytes
from ..ir.difference import difference
from ..ir.mirror import Mirror, Ref, plain_specs
from ..native.worker import Worker
from .ops import NUMPY_TYPES, Array, dims
from .probes import KINDS, probes
from .windows import is_wide


def run(
    mirror: Mirror, runs: Sequence[Sequence[Array]], worker: Worker
) -> list[list[Array] | None]:
    """The outputs for each set of inputs, or None where TOSA leaves the result undefined."""
    results = [mirror[value.name] for value in mirror.outputs]
    if any(node.dtype not in NUMPY_TYPES for node in results + mirror.user_inputs):
        raise Declined("the graph has an input or output type that cannot be compared")
    given = [[np.ascontiguousarray(value) for value in inputs] for inputs in runs]
    try:
        tosa = tosa_bytes(mirror)
        answers = worker.each(
            lambda own, inputs: own.call("reference", tosa, [inputs])[0][0], given
        )
    except ToolFailed as failure:
        raise Declined(f"the TOSA reference model {failure}") from failure
    return [
        None
        if raw is None
        else [np.frombuffer(b, n.dtype).reshape(dims(n)) for b, n in zip(raw, results)]
        for raw in answers
    ]


def returning(mirror: Mirror, names: Sequence[str]) -> Mirror:
    """The same graph with other outputs."""
    outputs = tuple(map(Ref, names))
    return replace(mirror, outputs=outputs, output_specs=plain_specs(outputs), origin=None)


def prove_equal(before: Mirror, after: Mirror, worker: Worker) -> None:
    """Raise Declined unless both give the same bits: at the outputs, and wherever they were edited."""
    old_types, new_types = (
        [n.type for n in (*m.user_inputs, *(s[2] for s in m.slots))] for m in (before, after)
    )
    if old_types != new_types:
        raise Declined("the inputs or outputs would change")
    pairs = [(old.name, new.name) for old, new in zip(before.outputs, after.outputs)]
    pairs = list(dict.fromkeys(pairs + _edited_values(before, after)))
    inputs = probes(before, (*KINDS, "extremes"))
    wanted = [list(dict.fromkeys(side)) for side in zip(*pairs)]
    results = [
        run(returning(m, names), inputs, worker) for m, names in zip((before, after), wanted)
    ]
    if not any(results[0]):
        raise Declined("the reference model gives no defined result to compare")
    for old, new in zip(*results):
        if old is None:
            continue
        if new is None:
            raise Declined("the result would become undefined")
        old_values, new_values = dict(zip(wanted[0], old)), dict(zip(wanted[1], new))
        for old_name, new_name in pairs:
            if difference(old_values[old_name].ravel(), new_values[new_name].ravel()):
                raise Declined(f"the reference model gives other bits for {old_name}")


def _edited_values(before: Mirror, after: Mirror) -> list[tuple[str, str]]:
    """Deep in a model a wrong value can be rounded away, so it is compared where it is made."""
    replaced = after.replaced
    pairs = []
    for old in before.nodes:
        new = after.by_name.get(replaced.get(old.name, old.name))
        if new is None or is_wide(old) or old.dtype not in NUMPY_TYPES or not old.inputs:
            continue
        follows_wide_edit = any(name in replaced and is_wide(before[name]) for name in old.inputs)
        if new.inputs and (new.name != old.name or follows_wide_edit):
            pairs.append((old.name, new.name))
    return pairs
