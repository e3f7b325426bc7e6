"""Running a lowered program beside its source, with delegates on the TOSA reference model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import fx

from ...analysis.history import Steps
from ...engine.blame import blame, blame_by_rule
from ...errors import Declined, first_line
from ...findings import Finding
from ...ir.mirror import Mirror, Node
from ...ir.operators import canonical
from ...rules import Event, all_rules
from ...rules.failures import Divergence, Mismatch
from ..fx.execution import Inputs
from ..fx.reader import target_name
from ..session import Session
from .expectation import Expectation, expectation, run_calls
from .relowering import Lowered, Relowering, run_tosa


def verify_lowering(
    session: Session, source: Mirror, lowered: Mirror, behind: Mapping[bytes, Lowered]
) -> None:
    """Compare an edge program with its delegated form."""
    session.progress("running the lowered program on the TOSA reference model")
    seen: dict[int, tuple[Lowered, list[Inputs]]] = {}

    def on_reference_model(node: fx.Node, args: Any, kwargs: Any) -> Any:
        if canonical(target_name(node.target)) != "delegate":
            return NotImplemented
        known = behind.get(bytes(args[0].processed_bytes))
        if known is None:
            session.report.unchecked["verify"] = (
                f"{args[0].backend_id} delegates run as their source"
            )
            return NotImplemented
        tosa = known.tosa
        if len(tosa.outputs) != len(node.meta["val"]):
            raise Declined("a delegate keeps state of its own")
        seen.setdefault(id(tosa), (known, []))[1].append(
            {f"arg{i}": v for i, v in enumerate(args[1:])}
        )
        return run_tosa(session, tosa, args[1:], node.meta["val"])

    try:
        expected = expectation(source, session.inputs)
        difference = expected.difference(run_calls(lowered, expected.calls, on_reference_model))
    except ValueError as error:
        difference = str(error)
    except Exception as error:
        session.report.unchecked["verify"] = (
            str(error) if isinstance(error, Declined) else first_line(error)
        )
        return
    session.verified = True
    if difference is None:
        session.ledger.revise(Event.AGREED)
        return
    session.examine(source, session.context(failure=Divergence(difference)), again=True)
    if not session.settings.verify:
        return
    for (tosa, relower), calls in seen.values():
        if relower.difference(relower.source, tosa, calls):
            mismatch = Mismatch(difference, relower.first_divergence(calls))
            return _report(
                session,
                replace(relower.source, stage="tosa"),
                mismatch,
                partial(_blame_backend, session, relower),
            )
    _report(session, lowered, Mismatch(difference, None), lambda _: None)


def _blame_backend(session: Session, relower: Relowering, finding: Finding) -> None:
    """Graphs half-way to TOSA cannot be run, but their axes and interfaces can be followed."""
    for rule in (name for name, known in all_rules().items() if Event.TRACED in known.events):
        suspect = replace(finding, rule=rule)
        part = relower.diverging or relower.source
        blame_by_rule(suspect, part, relower.replay(part), session.context())
        finding.introduced_by = finding.introduced_by or suspect.introduced_by


def verify_passes(session: Session, expected: Expectation, result: Mirror, steps: Steps) -> None:
    """Compare an edge program before and after the user's passes."""

    def difference(graph: Mirror) -> str | None:
        try:
            return expected.difference(run_calls(graph, expected.calls, weights_of=result.origin))
        except Exception:
            return None

    def culprits(graph: Mirror) -> list[Node] | None:
        if graph is expected.mirror or not difference(graph):
            return None
        return list(filter(None, [_first_changed(expected.mirror, graph)]))

    if description := difference(result):
        mismatch = Mismatch(description, _first_changed(expected.mirror, result))
        _report(
            session,
            result,
            mismatch,
            lambda finding: blame(finding, expected.mirror, steps, culprits),
        )


def _first_changed(before: Mirror, after: Mirror) -> Node | None:
    known = {(node.target, node.source) for node in before.nodes}
    return next((node for node in after.nodes if (node.target, node.source) not in known), None)


def _report(
    session: Session, mirror: Mirror, mismatch: Mismatch, find_pass: Callable[[Finding], None]
) -> None:
    context = session.context(failure=mismatch)
    with session.postponing_errors():
        for finding in session.examine(mirror, context).findings:
            find_pass(finding)
    session.stop_at_errors()
