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

from ...analysis.history import Steps, with_signature
from ...analysis.surroundings import Surroundings
from ...engine.figures import note_prices
from ...engine.prove import Proof
from ...errors import GraphlintError, TimedOut, ToolFailed
from ...formats.tosa import read_tosa
from ...formats.tosa_writer import tosa_bytes
from ...ir.mirror import Mirror, Node
from ...rules import Event
from ...vela.oracle import Oracle
from .. import arm
from ..fx.programs import backup
from ..fx.reader import mirror_of, source_of
from ..session import Session
from ..verify.relowering import Lowered, Relowering

Original = Callable[..., Any]


class BackendHooks:
    def __init__(self, session: Session, behind: dict[bytes, Lowered]) -> None:
        self.session, self.behind = session, behind
        self.oracle: Oracle | None = None
        self.max_scratch: int | None = None
        self.lowered: list[Any] = []
        self.latest: Lowered | None = None

    def ethos_u(self, original: Original, edge_program: Any, compile_specs: Any) -> Any:
        specs = arm.as_text(compile_specs)
        self.oracle, self.latest = self.session.oracle(arm.vela_flags(specs)), None
        self.max_scratch = int(specs.get("max_scratch_size", 0)) or None
        try:
            result = original(edge_program, compile_specs)
        finally:
            self.oracle = self.max_scratch = None
        if self.latest:
            self.behind[bytes(result.processed_bytes)] = self.latest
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
            for_npu=self.oracle is not None,
            oracle=self.oracle,
            before=before,
            passes=partial(replay, before),
            surroundings=session.surroundings.get(name, Surroundings()),
        )
        if most := self.max_scratch:
            budget = min(most, session.settings.scratch_budget or most)
            context = replace(context, settings=replace(context.settings, scratch_budget=budget))
        relower = Relowering(session, before, lambda p: lower(backup(p))[1], replay)

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if edited.edit and edited.edit.without_pass:
                return Proof(relower.without(edited.edit.without_pass))
            return session.prove_tosa(old, edited, unsafe)

        session.progress("checking the TOSA graph")
        outcome = session.examine(mirror, context, prover)
        if self.oracle:
            note_prices(session.report, outcome, self.oracle)
        self.latest = Lowered(outcome.mirror, relower)
        if outcome.mirror is not mirror:
            result.processed_bytes = tosa_bytes(outcome.mirror)
            _update_dumps(arm.artifact_folder(compile_spec), stock, result.processed_bytes)
        self.behind[bytes(result.processed_bytes)] = self.latest
        return result

    def mirror(self, tosa: bytes, name: str) -> Mirror:
        """The flatbuffer is what Vela gets. Its tensors have the fx nodes' names, and so their lines."""
        metas = {node.name: node.meta for module in self.lowered[:1] for node in module.graph.nodes}

        def located(node: Node) -> Node:
            meta = metas.get(node.name, {})
            return replace(node.marked(handle=meta.get("debug_handle")), source=source_of(meta))

        return read_tosa(tosa, name).with_nodes(located)

    def verify_each(self, before: Mirror, steps: Steps) -> None:
        for index, (_, graph) in enumerate(steps):
            so_far = list(steps[: index + 1]).copy
            context = self.session.context(event=Event.AFTER_PASS, before=before, passes=so_far)
            graph = replace(with_signature(graph, before), name=before.name)
            self.session.examine(graph, context, again=True)

    def vela(self, original: Original, args: Any = None) -> int:
        """Vela can segfault, and must not take the user's process with it."""
        self.session.progress("compiling with Vela")
        options = self.latest.tosa.vela_options if self.latest and self.oracle else ()
        try:
            _, printed = self.session.worker.call(
                "vela", [*options, *(args or sys.argv[1:])], os.getcwd()
            )
        except TimedOut as failure:
            raise GraphlintError(f"Vela {failure}") from failure
        except ToolFailed as failure:
            if self.oracle:
                self.oracle.require_working()
            if self.latest:
                context = self.session.context(failure=failure)
                self.session.examine(self.latest.tosa, context, again=True)
            raise
        print(printed, end="")
        return 0


def _update_dumps(folder: str | None, stock: bytes, fixed: bytes) -> None:
    """The intermediate files that the user asked for must show what was compiled."""
    for file in Path(folder).glob("*.tosa") if folder else ():
        if file.stat().st_size == len(stock) and file.read_bytes() == stock:
            file.write_bytes(fixed)
