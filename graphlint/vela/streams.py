"""Checking a command stream against its TOSA graph: by a proof, or else by tests. It needs no compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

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
from ..ir.mirror import ELEMENT_BYTES, Mirror, Node
from ..native.threads import meanwhile
from ..tosa.bounds import pinning
from ..tosa.disproof import Contest
from ..tosa.frontier import Hook, suspects
from ..tosa.interpreter import require_runnable, run
from ..tosa.proof import prove, prove_at_once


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
        verdict = _run_in_order(_Stream(Executor(blob), mirror))
    except NotModelled as error:
        verdict = Verdict(unknown=f"the executor does not model {error}")
    except BadStream as error:
        verdict = Verdict(None if any(hazard.is_certain for hazard in found) else str(error))
    except Declined as reason:
        verdict = Verdict(unknown=str(reason))
    if certain := next((hazard.message for hazard in found if hazard.is_certain), None):
        return Verdict("; ".join(filter(None, (verdict.wrong, certain))))
    if found and verdict.is_right:
        return Verdict(
            unknown=f"{found[0].message}; the results are right if the operations run strictly in order"
        )
    return verdict


def proved_executor(
    blob: Blob, mirror: Mirror, constant: Mapping[str, Sequence[int]]
) -> Executor | None:
    """None unless one quick attempt proves the stream. It may take the `constant` channels for granted."""
    with suppress(BadStream, NotModelled, Declined):
        if not fits(blob, mirror) or hazards(blob):
            return None
        # A child process decodes the weights while the graph runs here.
        with meanwhile((executor := Executor(blob)).prepare) as prepared:

            def program(algebra: Algebra, inputs: Sequence[Values]) -> list[Values]:
                prepared.result()
                return _Stream(executor, mirror).on_fingerprints(algebra, inputs, executor.adjust)

            prove_at_once(mirror, program, pinning(mirror, constant) if constant else None)
        return executor
    return None


def share_proved(mirror: Mirror, verdict: Verdict, name: str) -> Proved:
    """A stream is proved as a whole, or not at all."""
    count = sum(bool(node.inputs) for node in mirror.nodes)
    if verdict.is_proved:
        return Proved(count, count)
    return Proved(0, count, (f"{name} ({verdict.unproved})",) * verdict.is_right)


def counterexample_to(
    blob: Blob, mirror: Mirror, inputs: Sequence[Array] | None = None
) -> str | None:
    """For a stream that is wrong on these inputs, or that has been judged so. A hazard alone has none."""
    with suppress(BadStream, NotModelled, Declined):
        contest = Contest(mirror, _Stream(Executor(blob), mirror))
        if inputs:
            found = contest.on_inputs(inputs, run(mirror, inputs) or [])
        else:
            found = next(filter(None, contest.on_probes()), None) or contest.on_forced_operands()
        return found.counterexample() if found else None
    return None


def first_unshared(blob: Blob, mirror: Mirror) -> list[Node]:
    """The first operators of the graph whose results a stream does not compute."""
    with suppress(BadStream, NotModelled, Declined):
        return [own.node for own in suspects(mirror, _Stream(Executor(blob), mirror)) if own.node]
    return []


def _run_in_order(stream: _Stream) -> Verdict:
    """The first probe shows that TOSA defines a result: of a graph that has none anything could be proved."""
    require_runnable(mirror := stream.mirror)
    contest = Contest(mirror, stream)
    probed = contest.on_probes()
    if not (found := next(probed)):
        if not (unproved := obstacle_to_proof(stream.executor, mirror)):
            return Verdict()
        if not (found := next(filter(None, probed), None) or contest.on_forced_operands()):
            return Verdict(unproved=unproved)
    return Verdict(found.description)


def obstacle_to_proof(executor: Executor, mirror: Mirror) -> str | None:
    """None if the stream, run in order, gives the graph's bits for all inputs."""
    try:
        prove(mirror, partial(_Stream(executor, mirror).on_fingerprints, hook=executor.adjust))
    except Declined as reason:
        return str(reason)
    return None


class _Stream(NamedTuple):
    executor: Executor
    mirror: Mirror

    def on_values(self, inputs: Sequence[Array], hook: Hook) -> list[Array]:
        executor, usual = self.executor, self.executor.adjust
        executor.reset()
        executor.adjust = hook
        try:
            results = executor.run([value.tobytes() for value in inputs])
        except NotModelled as error:
            raise Declined(f"the executor does not model {error}") from error
        finally:
            executor.adjust = usual
        return [typed_as(data, n.dtype) for data, (*_, n) in zip(results, self.mirror.slots)]

    def on_fingerprints(
        self, algebra: Algebra, inputs: Sequence[Values], hook: Hook
    ) -> list[Values]:
        """All memory but the inputs' holds anything at all."""

        def place(tensor: BlobTensor, node: Node) -> Span:
            width = ELEMENT_BYTES[node.dtype or ""]
            return Span(SCRATCH, tensor.offset, (tensor.size // width,), (width,), width)

        blob, executor = self.executor.blob, self.executor.on_fingerprints(algebra)
        executor.adjust = hook
        for span, values in zip(map(place, blob.inputs, self.mirror.user_inputs), inputs):
            executor.memory.write(span, values)
        executor.execute()
        spans = map(place, blob.outputs, (node for *_, node in self.mirror.slots))
        return [executor.memory.read(span, f"i{span.width}") for span in spans]


def typed_as(data: bytes, dtype: Any) -> Array:
    """The NPU's true is any byte but zero."""
    return np.frombuffer(data, "u1") != 0 if dtype == "bool" else np.frombuffer(data, dtype)
