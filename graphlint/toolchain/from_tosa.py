"""Checking a `.tosa` file, and compiling it with Vela into a `.pte`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from ..backend import for_target
from ..compat.arm import compiled_by_vela, without_paths
from ..compat.edge import pte_of_delegate
from ..engine.figures import note_prices
from ..errors import GraphlintError
from ..ethosu.footprint import footprint
from ..formats.pte import read_pte
from ..formats.tosa_writer import tosa_bytes
from ..ir.delegate import Blob
from ..ir.mirror import Mirror
from ..tosa.ops import dims
from ..vela.oracle import Oracle
from ..vela.streams import Verdict, share_proved
from ..vela.verdict import judge, judge_blob
from .driver.attempt import Attempt, alone
from .driver.links import settle
from .driver.session import Session
from .verify.link import Link
from .verify.rewrites import Fixed
from .verify.shipped import require_right


def examined(mirror: Mirror, session: Session) -> Fixed:
    oracle = _oracle(session)
    session.progress("checking the TOSA graph")
    with alone(session) as attempt:
        attempt.report.start_at("TOSA graph")
        context = attempt.context(for_npu=True, oracle=oracle)
        outcome = attempt.examine(mirror, context, session.rewrites.prover(oracle))
        note_prices(attempt.report, outcome, oracle)
        fixed = session.rewrites.fixed(mirror, outcome.mirror)
        _settle(attempt, fixed, lambda: judge(fixed.mirror, oracle))
    return fixed


def verify_shipped(program: bytes, fixed: Fixed, session: Session) -> None:
    (method,), oracle = read_pte(program), _oracle(session)
    assert method.plan
    with alone(session) as attempt:
        attempt.report.memory = footprint(method.plan)
        attempt.examine(method, attempt.context(for_npu=True))
        for blob in filter(None, (delegate.blob for delegate in method.plan.delegates)):
            _settle(attempt, fixed, partial(judge_blob, blob, fixed.mirror, oracle), blob)


def _settle(
    attempt: Attempt, fixed: Fixed, on_stream: Callable[[], Verdict], blob: Blob | None = None
) -> None:
    def require_alike(_: None) -> bool:
        verdict = fixed.joined(on_stream())
        # The stream that ships has the last word on what is proved.
        attempt.session.general.report.proved = None
        attempt.report.proved = share_proved(fixed.mirror, verdict, "the command stream")
        return require_right(verdict, blob, fixed.mirror)

    settle(attempt, Link("pte", "runtime", fixed.mirror, require_alike), None)


def _oracle(session: Session) -> Oracle:
    backend = for_target(session.settings.target)
    partitioners = backend.partitioners(session.settings)
    oracle = session.oracle(backend.compiler_flags(partitioners[0])) if partitioners else None
    if not oracle:
        raise GraphlintError(f"{session.report.path}: a .tosa is compiled for an Ethos-U alone")
    return oracle


class _Interface(torch.nn.Module):
    """Stands for the graph, of which a `.pte` needs only the inputs' and outputs' types."""

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        self.results = [(dims(node), getattr(torch, node.dtype or "")) for *_, node in mirror.slots]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [torch.zeros(shape, dtype=dtype) for shape, dtype in self.results]


def as_program(mirror: Mirror, session: Session) -> bytes:
    """One method with one delegate. Vela has compiled these very bytes before, so it will not crash."""
    ends = *mirror.user_inputs, *(node for *_, node in mirror.slots)
    if odd := next((n for n in ends if not hasattr(torch, n.dtype or "")), None):
        raise GraphlintError(f"{session.report.path}: a .pte cannot take or return {odd.type}")
    (partitioner,) = for_target(session.settings.target).partitioners(session.settings)
    flags = [*_oracle(session).flags, *mirror.vela_options]
    blob = compiled_by_vela(tosa_bytes(mirror), flags)
    inputs = tuple(
        torch.zeros(dims(n), dtype=getattr(torch, n.dtype or "")) for n in mirror.user_inputs
    )
    backend, specs = partitioner.delegation_spec
    return pte_of_delegate(
        torch.export.export(_Interface(mirror), inputs), backend, blob, without_paths(specs)
    )
