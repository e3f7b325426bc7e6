"""Whether Vela's command stream computes what the TOSA graph says."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined
from ..ethosu.executor import Executor
from ..ethosu.hazards import hazards
from ..ethosu.isa import BadStream, NotModelled
from ..formats.tosa_writer import tosa_digest
from ..ir.delegate import Blob
from ..ir.difference import differences
from ..ir.mirror import Mirror, Node
from ..native.worker import Worker
from ..tosa.culprits import culprits, repeats
from ..tosa.equality import probed
from ..tosa.ops import Array
from ..tosa.windows import part
from .oracle import Oracle


class Verdict(NamedTuple):
    """How the stream is `wrong`, or why that is `unknown`. With neither it is right."""

    wrong: str | None = None
    unknown: str | None = None

    @property
    def is_right(self) -> bool:
        return not self.wrong and not self.unknown


def judge(mirror: Mirror, oracle: Oracle, like: Mirror | None = None) -> Verdict:
    """Hold a graph's stream to the reference model's bits for it, or for a graph `like` it."""
    key = "verdict", tosa_digest(mirror), mirror.vela_options
    if key not in oracle.memory:
        with oracle.replaying(False):
            price = oracle.try_price(mirror)
        sizes = [node.bytes for node in mirror.user_inputs], [n.bytes for *_, n in mirror.slots]
        if price is None:
            verdict = Verdict(unknown="Vela cannot compile the graph")
        elif (price.inputs, price.outputs) != sizes:
            verdict = Verdict(unknown="Vela's inputs or outputs are not the graph's")
        else:
            verdict = judge_blob(price.blob, like or mirror, oracle)
        oracle.memory[key] = verdict
    known: Verdict = oracle.memory[key]
    return known


def judge_blob(blob: Blob, mirror: Mirror, oracle: Oracle) -> Verdict:
    """A verdict is kept under all that the executor reads, so it holds for these very bytes."""
    ends = [[(t.offset, t.size) for t in side] for side in (blob.inputs, blob.outputs)]
    layout = repr((ends, blob.scratch, blob.persistent, blob.first_state)).encode()
    subject = layout, blob.commands, blob.weights, tosa_digest(mirror)
    key = "blob", *(hashlib.sha256(part).digest() for part in subject)
    if key not in oracle.memory:
        try:
            verdict = Verdict(
                *oracle.verdict(subject, lambda: _judged(blob, key[1:-1], mirror, oracle))
            )
        except NotModelled as error:
            verdict = Verdict(unknown=f"the executor does not model {error}")
        except BadStream as error:
            verdict = Verdict(str(error))
        except Declined as reason:
            verdict = Verdict(unknown=str(reason))
        oracle.memory[key] = verdict
    known: Verdict = oracle.memory[key]
    return known


def _judged(blob: Blob, stream: Sequence[Any], mirror: Mirror, oracle: Oracle) -> Verdict:
    found = hazards(blob)
    certain = next((hazard.message for hazard in found if hazard.is_certain), None)
    try:
        cases = mirror.analysis(_expected, oracle.worker)
        # Graphs that were proved equal share their cases, and the stream need not run for each.
        key = (
            "ran",
            *stream,
            *(hashlib.sha256(v.tobytes()).digest() for i, o in cases for v in i + o),
        )
        if key not in oracle.memory:
            oracle.memory[key] = _difference(Executor(blob), cases)
        wrong = oracle.memory[key]
    except (NotModelled, BadStream, Declined):
        if not certain:
            raise
        wrong = None
    if wrong or certain:
        return Verdict("; ".join(filter(None, (wrong, certain))))
    return Verdict(unknown=f"{found[0].message}; run in order, it is exact" if found else None)


def _expected(mirror: Mirror, worker: Worker) -> list[tuple[list[Array], list[Array]]]:
    if not (defined := probed(mirror, worker)):
        raise Declined("TOSA leaves the result undefined for every probe")
    return defined


def _difference(executor: Executor, cases: list[tuple[list[Array], list[Array]]]) -> str | None:
    for inputs, outputs in cases:
        executor.reset()
        results = executor.run([value.tobytes() for value in inputs])
        got = list(map(typed_like, results, outputs))
        if found := next(differences([wanted.ravel() for wanted in outputs], got), None):
            return found
    return None


def typed_like(data: bytes, wanted: Array) -> Array:
    """The NPU's true is any byte but zero."""
    is_bool = wanted.dtype == bool
    return np.frombuffer(data, "u1") != 0 if is_bool else np.frombuffer(data, wanted.dtype)


def miscompiled_operators(mirror: Mirror, oracle: Oracle) -> list[tuple[list[Node], list[Node]]]:
    """The first culprits with their prefix, and then their repeats that go wrong on their own."""

    def fails(piece: Mirror) -> bool:
        return bool(judge(piece, oracle).wrong)

    prefix, few = culprits(mirror, fails)
    others = repeats(mirror, few) if few else ()
    return [(prefix, few), *((nodes, nodes) for nodes in others if fails(part(mirror, nodes)))]


def objection_to_stream(new: Mirror, old: Mirror, oracle: Oracle) -> str | None:
    """A fix may neither make the stream wrong, nor make it one that cannot be checked."""
    verdict = judge(new, oracle, like=old)
    if verdict.wrong:
        return f"Vela miscompiles the result: {verdict.wrong}"
    if verdict.unknown and judge(old, oracle).is_right:
        return f"the result's command stream cannot be checked: {verdict.unknown}"
    return None
