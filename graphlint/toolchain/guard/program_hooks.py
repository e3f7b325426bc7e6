"""Hooks on whole programs: `to_edge`, `transform` and `to_executorch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.export import ExportedProgram

from ...analysis.history import with_signature
from ...backend import for_tools
from ...compat.patching import bound
from ...compat.programs import snapshot, with_own_weights, with_programs
from ...compat.speedups import compile_now, retracing
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.services import Passes
from ..backends.arm_support import ArmSupport
from ..fx import proof
from ..fx.reader import mirror_of
from ..session import Session
from ..verify.links import LoweringLinks

Original = Callable[..., Any]


def _by_method(programs: Any) -> dict[str, Any]:
    return programs if isinstance(programs, dict) else {"forward": programs}


def _copied(manager: Any) -> Any:
    methods = manager._edge_programs.items()
    return with_programs(manager, {name: with_own_weights(snapshot(p)) for name, p in methods})


class ProgramHooks:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.lowering_in_one_call = False
        self.links = LoweringLinks(session)

    def to_edge(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        call = bound(original, args, kwargs)
        given = call.arguments["programs"]
        fixed = {}
        self.session.report._unfinished = (self.session.report._unfinished or 0) + 1
        self.links.given(_by_method(given))
        for name, program in _by_method(given).items():
            partitioners = call.arguments.get("partitioner") or []
            partitioners = (
                partitioners.get(name, []) if isinstance(partitioners, dict) else partitioners
            )
            fixed[name] = self.examine_export(program, name, partitioners)
        call.arguments["programs"] = fixed if isinstance(given, dict) else fixed["forward"]
        self.session.stage = "edge"
        self.session.progress("converting to the edge dialect")
        self.lowering_in_one_call = "partitioner" in call.arguments
        self.links.exported(fixed)
        try:
            with retracing():
                manager = original(*call.args, **call.kwargs)
        finally:
            self.lowering_in_one_call = False
        for program in manager._edge_programs.values():
            compile_now(program.graph_module)
        self.links.converted(manager._edge_programs)
        return (
            self.delegated(manager)
            if call.arguments.get("partitioner")
            else self.examine_edge(manager)
        )

    def examine_export(self, program: Any, name: str, partitioners: Any) -> Any:
        if not isinstance(program, ExportedProgram):
            return program
        session = self.session
        session.progress("checking the exported program")
        backend, partitioner = for_tools(*partitioners)
        if oracle := session.oracle(backend.compiler_flags(partitioner)):
            session.npu_methods.add(name)
        support = ArmSupport(backend.compile_spec_of(partitioner), oracle) if oracle else None
        # The passes to TOSA remove many costs anyway; what they leave is priced at that stage.
        return session.examine_program(
            program,
            "export",
            name,
            not backend.lowers_to_tosa,
            support,
            for_npu=bool(oracle),
            oracle=oracle,
        )

    def examine_edge(self, manager: Any) -> Any:
        programs = {
            name: self.session.examine_program(program, "edge", name, costs=False)
            for name, program in manager._edge_programs.items()
        }
        return with_programs(manager, programs)

    def transform(self, original: Original, manager: Any, *args: Any, **kwargs: Any) -> Any:
        """Only a few passes run here, so each one's result is mirrored as it comes."""
        session = self.session
        session.stage = "edge"
        before = {
            name: mirror_of(program, "edge", name)
            for name, program in manager._edge_programs.items()
        }
        self.links.converted(manager._edge_programs)
        kept = _copied(manager)
        with session.watcher.recording("edge") as recording:
            try:
                result = original(manager, *args, **kwargs)
            except Exception:
                # The verifier's complaint names no pass; the last graph that was seen may explain it.
                if len(before) == 1 and recording.steps:
                    self.explain_failure(next(iter(before.values())), recording.steps)
                raise
        share = (
            len(recording.steps) // len(before) if len(recording.steps) % len(before) == 0 else 0
        )
        programs = {}
        for index, (name, program) in enumerate(result._edge_programs.items()):
            steps = recording.steps[index * share : (index + 1) * share]
            mirror = mirror_of(program, "edge", name)
            context = session.context(Passes(steps.copy), before=before[name])
            outcome = session.examine(mirror, context, proof.prove, costs=False, again=True)
            programs[name] = outcome.mirror.origin
        if not recording.steps:
            return with_programs(result, programs)

        def redo() -> Any:
            return original(_copied(kept), *args, **kwargs)

        settled = self.links.transformed(kept, result, redo)
        return with_programs(result, programs) if settled is result else settled

    def explain_failure(self, start: Mirror, steps: Any) -> None:
        last = replace(with_signature(steps[-1][1], start), name=start.name)
        context = self.session.context(Passes(lambda: steps), before=start)
        self.session.examine(last, context, costs=False, again=True)

    def delegated(self, manager: Any) -> Any:
        """Look at what the partitioners left on the CPU."""
        session = self.session
        session.ledger.revise(Event.DELEGATED)
        programs = manager._edge_programs.items()
        return with_programs(
            manager, {name: self.after_delegation(p, name) for name, p in programs}
        )

    def after_delegation(self, program: Any, name: str) -> Any:
        session = self.session
        mirror = _with_rejections(mirror_of(program, "edge", name), session.rejections)
        context = session.context(event=Event.DELEGATED, for_npu=name in session.npu_methods)
        outcome = session.examine(mirror, context, session.prover(name), again=True)
        return outcome.mirror.origin


def _with_rejections(mirror: Mirror, reasons: dict[str, str]) -> Mirror:
    return mirror.with_nodes(lambda n: n.marked(rejected=reasons.get(f"{mirror.name}:{n.name}")))
