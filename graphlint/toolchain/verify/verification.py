"""Running a lowered program beside its source, with delegates on the TOSA reference model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import fx

from ...engine.blame import Steps, blame, blame_by_rule
from ...errors import Declined, first_line
from ...failures import Mismatch
from ...findings import Finding
from ...ir.mirror import Mirror, Node
from ...ir.operators import canonical
from ..fx.execution import Inputs
from ..fx.reader import target_name
from ..session import Session
from .expectation import Expectation, expectation, run_calls
from .relowering import Relowering, run_tosa


def verify_lowering(session: Session, source: Mirror, lowered: Mirror) -> None:
    """Compare an edge program with its delegated form."""
    session.progress("running the lowered program on the TOSA reference model")
    seen: dict[int, tuple[Mirror, list[Inputs]]] = {}

    def on_reference_model(node: fx.Node, args: Any, kwargs: Any) -> Any:
        if canonical(target_name(node.target)) != "delegate":
            return NotImplemented
        tosa = session.tosa_behind.get(bytes(args[0].processed_bytes))
        if tosa is None:
            session.report.unchecked["verify"] = (
                f"{args[0].backend_id} delegates run as their source"
            )
            return NotImplemented
        if len(tosa.outputs) != len(node.meta["val"]):
            raise Declined("a delegate keeps state of its own")
        seen.setdefault(id(tosa), (tosa, []))[1].append(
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
        return
    for tosa, calls in seen.values():
        relower: Relowering = tosa.facts["relower"]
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
    for rule in ("lost-transpose", "interface-changed"):
        suspect = replace(finding, rule=rule)
        part = relower.diverging or relower.source
        blame_by_rule(suspect, part, relower.replay(part), session.context())
        finding.introduced_by = finding.introduced_by or suspect.introduced_by


def verify_passes(session: Session, expected: Expectation, result: Mirror, steps: Steps) -> None:
    """Compare an edge program before and after the user's passes."""

    def difference(graph: Mirror) -> str | None:
        try:
            return expected.difference(run_calls(graph, expected.calls))
        except Exception:
            return None

    def culprits(graph: Mirror) -> list[Node] | None:
        stored = {**result.origin.state_dict, **result.origin.constants}
        if graph is expected.mirror or not difference(replace(graph, facts={"stored": stored})):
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
    context = session.only_checking(session.context(failure=mismatch), "result-mismatch")
    with session.postponing_errors():
        for finding in session.examine(mirror, context).findings:
            find_pass(finding)
    session.stop_at_errors()
