"""Hooks on Arm's backend: its passes, the TOSA graph that they leave, and Vela."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...analysis.history import Steps, with_signature
from ...compat.arm import ARM, artifact_folder, as_text, vela_flags
from ...compat.patching import Attachment, raised_by_toolchain
from ...compat.programs import backup, with_own_weights
from ...compat.speedups import collect_after, retracing
from ...engine.figures import note_prices
from ...engine.prove import Proof
from ...errors import GraphlintError, TimedOut, ToolFailed
from ...findings import Link
from ...formats.tosa import read_tosa
from ...formats.tosa_writer import tosa_bytes
from ...ir.mirror import Mirror, Node
from ...rules import Event
from ...rules.services import Passes
from ...rules.tables import Tables
from ...vela.oracle import Oracle
from ...vela.verdict import judge
from ..accuracy.tables import TableCosts
from ..fx.reader import LINEAGE, METHOD, mirror_of, source_of
from ..session import Session
from ..verify import chain
from ..verify.delegates import Lowered
from ..verify.following import usable
from ..verify.programs import Unusable

Original = Callable[..., Any]


class ArmHooks:
    def __init__(self, session: Session, lowerings: list[Lowered]) -> None:
        self.session, self.lowerings = session, lowerings
        self.oracle: Oracle | None = None
        self.max_scratch: int | None = None
        self.lowered: list[Any] = []
        #: The TOSA graph that Vela is about to get.
        self.latest: Mirror | None = None

    def attachments(self) -> list[Attachment]:
        passes = f"{ARM}._passes.arm_pass_manager:ArmPassManager"
        return [
            Attachment(f"{passes}.transform_to_backend_pipeline", self.pipeline, "tosa"),
            Attachment(f"{ARM}.tosa.backend:TOSABackend._preprocess", self.to_tosa, "tosa"),
            Attachment(f"{ARM}.ethosu.backend:EthosUBackend.preprocess", self.ethos_u, "vela"),
            Attachment("ethosu.vela.vela:main", self.vela, "vela"),
        ]

    def ethos_u(self, original: Original, edge_program: Any, compile_specs: Any) -> Any:
        specs = as_text(compile_specs)
        self.oracle, self.latest = self.session.oracle(vela_flags(specs)), None
        self.max_scratch = int(specs.get("max_scratch_size", 0)) or None
        try:
            return original(edge_program, compile_specs)
        finally:
            self.oracle = self.max_scratch = None

    def pipeline(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        with retracing():
            self.lowered.append(result := original(*args, **kwargs))
        return result

    def to_tosa(self, original: Original, edge_program: Any, compile_spec: Any) -> Any:
        session = self.session
        named = (node.meta[METHOD] for node in edge_program.graph.nodes if METHOD in node.meta)
        name = next(named, "forward")
        session.stage = "tosa"
        session.progress("running Arm's passes")
        for node in edge_program.graph.nodes:
            node.meta[LINEAGE] = node.name
        pristine = with_own_weights(backup(edge_program))
        before = mirror_of(pristine, "delegate", name)

        def lower(program: Any) -> tuple[Any, Mirror]:
            self.lowered.clear()
            result = original(program, compile_spec)
            return result, self.mirror(bytes(result.processed_bytes), name)

        @cache
        def replay(source: Mirror) -> Steps:
            session.progress("looking for the pass that brought the fault in")
            with session.watcher.recording("tosa") as recording:
                try:
                    lower(with_own_weights(backup(source.origin)))
                except Exception as error:
                    # The steps before a pass that crashes are what is asked for.
                    if not raised_by_toolchain(error):
                        raise
            return recording.steps

        if session.settings.verify_each:
            self.verify_each(before, replay(before))
        result, mirror = lower(edge_program)
        collect_after(len(mirror.nodes))
        stock = tosa_bytes(mirror)
        tables = Tables(TableCosts(self.measured_on(name, before)).coarse)
        services = Passes(partial(replay, before)), session.surroundings.get(name), tables
        context = session.context(
            *services, for_npu=self.oracle is not None, oracle=self.oracle, before=before
        )
        if most := self.max_scratch:
            budget = min(most, session.settings.scratch_budget or most)
            context = replace(context, settings=replace(context.settings, scratch_budget=budget))
        lowered = Lowered(
            before, mirror, lambda p: lower(p)[1], session.worker, self.oracle, tables
        )

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if edited.edit and edited.edit.corrects_results:
                # The link to the source holds it, and later fixes are held to it.
                # Its new tensors stand for none of the source's, as one with no lineage might.
                marked = edited.with_nodes(
                    lambda node: (
                        node if node.name in old.by_name else node.marked(lineage=node.name)
                    )
                )
                lowered.tosa = replace(marked, edit=replace(edited.edit, corrects_results=False))
                return Proof(lowered.tosa)
            if not edited.edit or not edited.edit.without_pass:
                return session.prove_tosa(old, edited, unsafe)
            link = lowered.link(session.inputs.calls(before))
            lowered.tosa = chain.without(session, link, {edited.edit.without_pass})[0].tosa
            return Proof(lowered.tosa)

        session.progress("checking the TOSA graph")
        with session.postponing_errors():
            outcome = session.examine(mirror, context, prover)
        if (
            self.oracle
            and session.report.errors
            and (wrong := judge(outcome.mirror, self.oracle).wrong)
        ):
            session.report.note_link("pte", Link("differs", wrong))
        for coarse in (coarse for coarse in tables.coarse(lowered.tosa) if coarse.is_wrong):
            session.report.note_link("tosa", Link("differs", str(coarse)))
        session.stop_at_errors()
        if self.oracle:
            note_prices(session.report, outcome, self.oracle)
        self.latest = outcome.mirror
        lowered.fixed = session.rewrites.fixed(lowered.tosa, outcome.mirror)
        self.lowerings.append(lowered)
        if outcome.mirror is not mirror:
            result.processed_bytes = tosa_bytes(outcome.mirror)
            _update_dumps(artifact_folder(compile_spec), stock, result.processed_bytes)
        return result

    def measured_on(self, name: str, delegate: Mirror) -> list[tuple[Mirror, Callable[[], Any]]]:
        """The whole method on calibration's calls if those are known, and last the delegate alone."""
        session = self.session
        study = session.studies.get(name)

        def calls(graph: Mirror) -> Any:
            if study and graph is study.mirror:
                return study.original.calls
            try:
                return usable(graph, session.inputs.calls(graph))
            except Unusable:
                return []

        whole = study.mirror if study else session.sources.get(name)
        return [(graph, partial(calls, graph)) for graph in (whole, delegate) if graph]

    def mirror(self, tosa: bytes, name: str) -> Mirror:
        """The flatbuffer is what Vela gets. Its tensors have the fx nodes' names, and so their lines."""
        metas = {node.name: node.meta for module in self.lowered[:1] for node in module.graph.nodes}

        def located(node: Node) -> Node:
            meta = metas.get(node.name, {})
            marked = node.marked(handle=meta.get("debug_handle"), lineage=meta.get(LINEAGE))
            return replace(marked, source=source_of(meta))

        return read_tosa(tosa, name).with_nodes(located)

    def verify_each(self, before: Mirror, steps: Steps) -> None:
        for index, (_, graph) in enumerate(steps):
            so_far = list(steps[: index + 1]).copy
            context = self.session.context(Passes(so_far), event=Event.AFTER_PASS, before=before)
            graph = replace(with_signature(graph, before), name=before.name)
            self.session.examine(graph, context, again=True)

    def vela(self, original: Original, args: Any = None) -> int:
        """Vela can segfault, and must not take the user's process with it."""
        self.session.progress("compiling with Vela")
        options = self.latest.vela_options if self.latest and self.oracle else ()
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
                self.session.examine(self.latest, context, again=True)
            raise
        print(printed, end="")
        return 0


def _update_dumps(folder: str | None, stock: bytes, fixed: bytes) -> None:
    """The intermediate files that the user asked for must show what was compiled."""
    for file in Path(folder).glob("*.tosa") if folder else ():
        if file.stat().st_size == len(stock) and file.read_bytes() == stock:
            file.write_bytes(fixed)
