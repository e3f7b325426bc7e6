"""Hooks on Arm's backend: its passes, the TOSA graph that they leave, and Vela."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...engine.blame import Steps, with_signature
from ...engine.examine import Outcome
from ...findings import Estimate
from ...formats.tosa import read_tosa
from ...ir.mirror import Mirror
from ...native.worker import ToolFailed
from ...rules import Context
from ...tosa import reference
from ...vela.oracle import Oracle, tosa_bytes
from .. import arm
from ..fx.programs import backup
from ..fx.reader import mirror_of, source_of
from ..session import Session
from ..verify.relowering import Relowering

Original = Callable[..., Any]


class BackendHooks:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.oracle: Oracle | None = None
        self.lowered: list[Any] = []
        self.latest: Mirror | None = None

    def ethos_u(self, original: Original, edge_program: Any, compile_specs: Any) -> Any:
        self.oracle = self.session.oracle(arm.vela_flags(arm.as_text(compile_specs)))
        try:
            result = original(edge_program, compile_specs)
        finally:
            self.oracle = None
        if self.latest:
            self.session.tosa_behind[bytes(result.processed_bytes)] = self.latest
        return result

    def pipeline(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        self.lowered.append(result := original(*args, **kwargs))
        return result

    def to_tosa(self, original: Original, edge_program: Any, compile_spec: Any) -> Any:
        session = self.session
        name = session.methods.get(tuple(mirror_of(edge_program).by_name), "forward")
        session.stage = "tosa"
        session.progress("running Arm's passes")
        pristine = backup(edge_program)
        before = mirror_of(pristine, "delegate", name)

        def lower(program: Any) -> tuple[Any, Mirror]:
            self.lowered.clear()
            result = original(program, compile_spec)
            return result, self.mirror(bytes(result.processed_bytes), name)

        @cache
        def replay(source: Mirror) -> Steps:
            session.progress("looking for the pass that brought the fault in")
            with session.watcher.recording("tosa") as recording, contextlib.suppress(Exception):
                lower(backup(source.origin))
            return recording.steps

        if session.settings.verify_each:
            self.verify_each(before, replay(before))
        result, mirror = lower(edge_program)
        stock = tosa_bytes(mirror)
        context = session.context(
            for_npu=self.oracle is not None, oracle=self.oracle, before=before
        )
        relower = Relowering(session, before, lambda p: lower(backup(p))[1], replay)

        def realize(old: Mirror, edited: Mirror, unsafe: bool) -> Mirror:
            if edited.facts.get("lower_again"):
                return relower.without_culprit(old, context)
            reference.prove_equal(old, edited, session.worker)
            return edited

        session.progress("checking the TOSA graph")
        outcome = session.examine(mirror, context, realize, steps=lambda: replay(before))
        self.count_cycles(outcome)
        self.latest = replace(outcome.mirror, facts={**outcome.mirror.facts, "relower": relower})
        if outcome.mirror is not mirror:
            result.processed_bytes = tosa_bytes(outcome.mirror)
            _update_dumps(arm.artifact_folder(compile_spec), stock, result.processed_bytes)
        session.tosa_behind[bytes(result.processed_bytes)] = self.latest
        return result

    def mirror(self, tosa: bytes, name: str) -> Mirror:
        """The flatbuffer is what Vela gets. Its tensors have the fx nodes' names, and so their lines."""
        mirror = read_tosa(tosa, name)
        metas = {node.name: node.meta for module in self.lowered[:1] for node in module.graph.nodes}
        for node in mirror.nodes:
            meta = metas.get(node.name, {})
            node.source, node.marks = source_of(meta), {"handle": meta.get("debug_handle")}
        return mirror

    def verify_each(self, before: Mirror, steps: Steps) -> None:
        context = self.session.only_checking(self.session.context(before=before), "malformed-graph")
        for index, (_, graph) in enumerate(steps):
            graph = replace(with_signature(graph, before), name=before.name)
            self.session.examine(
                graph, context, steps=partial(list, steps[: index + 1]), again=True
            )

    def count_cycles(self, outcome: Outcome) -> None:
        report = self.session.report
        prices = [
            self.oracle.try_price(m) if self.oracle else None
            for m in (outcome.sound, outcome.mirror)
        ]
        if not prices[0] or not prices[1]:
            return
        report.before = (report.before or Estimate()) + prices[0].estimate
        report.after = (report.after or Estimate()) + prices[1].estimate
        by_module = report._drawings.setdefault("cycles", {})
        for side, (graph, price) in enumerate(zip((outcome.sound, outcome.mirror), prices)):
            for node in graph.nodes:
                if price and (cycles := price.by_node.get(node.name)):
                    by_module.setdefault(node.source.module if node.source else "", [0, 0])[
                        side
                    ] += cycles

    def vela(self, original: Original, args: Any = None) -> int:
        """Vela can segfault, and must not take the user's process with it."""
        self.session.progress("compiling with Vela")
        try:
            _, printed = self.session.worker.call("vela", list(args or sys.argv[1:]), os.getcwd())
        except ToolFailed as failure:
            if self.latest:
                context = self.session.only_checking(
                    Context(self.session.settings, True, failure=failure), "vela-crash"
                )
                self.session.examine(self.latest, context, again=True)
            raise
        print(printed, end="")
        return 0


def _update_dumps(folder: str | None, stock: bytes, fixed: bytes) -> None:
    """The intermediate files that the user asked for must show what was compiled."""
    for file in Path(folder).glob("*.tosa") if folder else ():
        if file.stat().st_size == len(stock) and file.read_bytes() == stock:
            file.write_bytes(fixed)
