"""Holding a command stream to a TOSA graph: by a proof, or else on probes. It needs no compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from ..ethosu.executor import Executor
from ..ethosu.hazards import hazards
from ..ethosu.isa import BadStream, NotModelled
from ..ethosu.operations import SCRATCH, Span
from ..findings import Proved
from ..integers.fingerprints import Algebra
from ..integers.primitives import Array, Values
from ..ir.delegate import Blob, BlobTensor
from ..ir.difference import differences
from ..ir.mirror import ELEMENT_BYTES, Mirror, Node
from ..tosa.interpreter import require_runnable, run
from ..tosa.probes import probes
from ..tosa.proof import prove


class Verdict(NamedTuple):
    """How the stream is `wrong`, or why that is `unknown`. With neither it is right."""

    wrong: str | None = None
    unknown: str | None = None
    #: Why a right one was only tested.
    unproved: str | None = None

    @property
    def is_right(self) -> bool:
        return not self.wrong and not self.unknown

    @property
    def is_proved(self) -> bool:
        return self.is_right and not self.unproved


def fits(blob: Blob, mirror: Mirror) -> bool:
    """Whether the inputs and outputs have the graph's sizes."""
    nodes = mirror.user_inputs, [node for *_, node in mirror.slots]
    sizes = [[tensor.size for tensor in side] for side in (blob.inputs, blob.outputs)]
    return sizes == [[node.bytes for node in side] for side in nodes]


def verdict_on(blob: Blob, mirror: Mirror) -> Verdict:
    if not fits(blob, mirror):
        return Verdict(unknown="Vela's inputs or outputs are not the graph's")
    found = []
    try:
        found = hazards(blob)
        verdict = _run_in_order(Executor(blob), mirror)
    except NotModelled as error:
        verdict = Verdict(unknown=f"the executor does not model {error}")
    except BadStream as error:
        verdict = Verdict(None if any(hazard.is_certain for hazard in found) else str(error))
    except Declined as reason:
        verdict = Verdict(unknown=str(reason))
    if certain := next((hazard.message for hazard in found if hazard.is_certain), None):
        return Verdict("; ".join(filter(None, (verdict.wrong, certain))))
    if found and verdict.is_right:
        return Verdict(unknown=f"{found[0].message}; run in order, it is exact")
    return verdict


def share_proved(mirror: Mirror, verdict: Verdict, name: str) -> Proved:
    """A stream is proved as a whole, or not at all."""
    count = sum(bool(node.inputs) for node in mirror.nodes)
    if verdict.is_proved:
        return Proved(count, count)
    return Proved(0, count, (f"{name} ({verdict.unproved})",) * verdict.is_right)


def _run_in_order(executor: Executor, mirror: Mirror) -> Verdict:
    """The first probe shows that TOSA defines a result, and would show a gross fault of the prover."""
    probed = _on_probes(executor, mirror)
    if wrong := next(probed):
        return Verdict(wrong)
    unproved = obstacle_to_proof(executor, mirror)
    return Verdict(next(filter(None, probed), None) if unproved else None, unproved=unproved)


def obstacle_to_proof(executor: Executor, mirror: Mirror) -> str | None:
    """None if the stream, run in order, gives the graph's bits for all inputs."""
    try:
        prove(mirror, partial(_on_fingerprints, executor, mirror))
    except Declined as reason:
        return str(reason)
    return None


def _on_fingerprints(
    executor: Executor, mirror: Mirror, algebra: Algebra, inputs: Sequence[Values]
) -> list[Values]:
    """All memory but the inputs' holds anything at all."""

    def place(tensor: BlobTensor, node: Node) -> Span:
        width = ELEMENT_BYTES[node.dtype or ""]
        return Span(SCRATCH, tensor.offset, (tensor.size // width,), (width,), width)

    blob, executor = executor.blob, executor.on_fingerprints(algebra)
    for span, values in zip(map(place, blob.inputs, mirror.user_inputs), inputs):
        executor.memory.write(span, values)
    executor.execute()
    spans = map(place, blob.outputs, (node for *_, node in mirror.slots))
    return [executor.memory.read(span, f"i{span.width}") for span in spans]


def _on_probes(executor: Executor, mirror: Mirror) -> Iterator[str | None]:
    """How the outputs differ, for each probe on which TOSA defines them."""
    require_runnable(mirror)
    is_defined = False
    for inputs in probes(mirror):
        if (outputs := run(mirror, inputs)) is None:
            continue
        is_defined = True
        executor.reset()
        got = map(typed_like, executor.run([value.tobytes() for value in inputs]), outputs)
        yield next(differences([wanted.ravel() for wanted in outputs], list(got)), None)
    if not is_defined:
        raise Declined("TOSA leaves the result undefined for every probe")


def typed_like(data: bytes, wanted: Array) -> Array:
    """The NPU's true is any byte but zero."""
    is_bool = wanted.dtype == bool
    return np.frombuffer(data, "u1") != 0 if is_bool else np.frombuffer(data, wanted.dtype)
