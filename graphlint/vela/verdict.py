"""Whether Vela compiles a TOSA graph correctly, and which operators it gets wrong."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import Any

from ..formats.tosa_writer import tosa_digest
from ..ir.delegate import Blob
from ..ir.mirror import Mirror, Node
from ..tosa.culprits import culprits, repeats
from ..tosa.windows import part
from .oracle import Oracle
from .streams import Verdict, counterexample_to, proved_executor, verdict_on


def judge(mirror: Mirror, oracle: Oracle) -> Verdict:
    """Hold the stream that Vela makes of a graph to that graph."""
    key = "verdict", tosa_digest(mirror), mirror.vela_options
    if key not in oracle.memory:
        price = oracle.exact_price(mirror)
        oracle.memory[key] = (
            judge_blob(price.blob, mirror, oracle)
            if price
            else Verdict(unknown="Vela cannot compile the graph")
        )
    known: Verdict = oracle.memory[key]
    return known


def judge_blob(blob: Blob, mirror: Mirror, oracle: Oracle) -> Verdict:
    subject, key = _subject(blob, mirror)
    if key not in oracle.memory:
        oracle.memory[key] = Verdict(*oracle.verdict(subject, partial(verdict_on, blob, mirror)))
    known: Verdict = oracle.memory[key]
    return known


def is_proved_at_once(first: Mirror, last: Mirror, oracle: Oracle) -> bool:
    """Whether the last graph's stream has the first one's bits, whatever lies between the two.

    It runs neither on values, so the caller has to see that TOSA defines a result at all.
    """
    if not (price := oracle.exact_price(last)):
        return False
    subject, key = _subject(blob := price.blob, first)
    claims = last.edit.constant_channels if last.edit else {}

    def judge_it() -> bool:
        # It holds the decoded weights for the run of the `.pte`.
        executor = oracle.memory["executor", key] = proved_executor(blob, first, claims)
        return executor is not None

    if is_proved := oracle.verdict((b"at once", *subject), judge_it):
        oracle.memory[key] = Verdict()
    return bool(is_proved)


def _subject(blob: Blob, mirror: Mirror) -> tuple[tuple[bytes | memoryview, ...], Any]:
    """A verdict is kept under all that the executor reads, so it holds for these very bytes."""
    ends = [[(t.offset, t.size) for t in side] for side in (blob.inputs, blob.outputs)]
    layout = repr((ends, blob.scratch, blob.persistent, blob.first_state, blob.missing)).encode()
    subject = layout, blob.commands, blob.weights, tosa_digest(mirror)
    return subject, ("blob", *(hashlib.sha256(part).digest() for part in subject))


def miscompiled_operators(mirror: Mirror, oracle: Oracle) -> list[tuple[list[Node], list[Node]]]:
    """The first culprits with their prefix, and then their repeats that go wrong on their own."""

    def fails(piece: Mirror) -> bool:
        return bool(judge(piece, oracle).wrong)

    prefix, few = culprits(mirror, fails)
    others = repeats(mirror, few) if few else ()
    return [(prefix, few), *((nodes, nodes) for nodes in others if fails(part(mirror, nodes)))]


def counterexample(mirror: Mirror, oracle: Oracle) -> str | None:
    """For a graph that Vela miscompiles."""
    price = oracle.exact_price(mirror)
    return counterexample_to(price.blob, mirror) if price else None


def objection_to_stream(new: Mirror, old: Mirror, oracle: Oracle) -> str | None:
    """A fix may neither make the stream wrong, nor make it one that cannot be checked."""
    verdict = judge(new, oracle)
    if verdict.wrong:
        return f"Vela miscompiles the result: {verdict.wrong}"
    if verdict.unknown and judge(old, oracle).is_right:
        return f"the result's command stream cannot be checked: {verdict.unknown}"
    return None
