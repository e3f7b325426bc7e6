"""Inside the step to delegates: Arm's passes, the TOSA graph that they leave, and Vela."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...analysis.history import Steps, with_signature
from ...analysis.surroundings import Surroundings
from ...compat import hooks
from ...compat.arm import artifact_folder, as_text, vela_flags, write_vela_output
from ...compat.patching import Hook
from ...compat.programs import backup, with_own_weights
from ...compat.speedups import retracing
from ...engine.examine import Outcome, examine
from ...engine.figures import note_prices
from ...engine.prove import Proof, Prover
from ...errors import GraphlintError, TimedOut, ToolFailed
from ...findings import Link
from ...formats.tosa import read_tosa
from ...formats.tosa_writer import tosa_bytes
from ...ir.mirror import Mirror, Node
from ...native.memory import release_memory
from ...rules import Context, Event
from ...rules.services import Passes, ProvedLater
from ...rules.tables import Tables
from ...tosa.probes import is_large
from ...vela.oracle import Oracle
from ...vela.verdict import is_proved_at_once, judge
from ..accuracy.tables import TableCosts
from ..driver.attempt import Attempt
from ..fx.reader import LINEAGE, METHOD, mirror_of, source_of
from ..verify.comparison import usable
from ..verify.delegates import Lowered
from ..verify.programs import Unusable
from ..verify.rewrites import Fixed
from .model import Method

Original = Callable[..., Any]


class ArmBackend:
    """It serves plain TOSA and VGF too."""

    def __init__(
        self, attempt: Attempt, methods: Mapping[str, Method], around: Mapping[str, Surroundings]
    ) -> None:
        self.attempt, self.session, self.methods, self.around = attempt, attempt.session, methods, around  # fmt: skip
        self.delegates: list[Lowered] = []
        self._oracle: Oracle | None = None
        self._max_scratch: int | None = None
        #: Whether the script wants all the files that Vela writes.
        self._keeps_files = False
        #: The TOSA graph that Vela is about to get.
        self._latest: Mirror | None = None

    def hooks(self) -> dict[hooks.Hooked, Hook]:
        return {
            hooks.TO_ETHOS_U: self._ethos_u,
            hooks.TO_TOSA: self._to_tosa,
            hooks.VELA: self._vela,
        }

    def _ethos_u(self, original: Original, edge_program: Any, compile_specs: Any) -> Any:
        specs = as_text(compile_specs)
        self._oracle, self._latest = self.session.oracle(vela_flags(specs)), None
        self._max_scratch = int(specs.get("max_scratch_size", 0)) or None
        try:
            return original(edge_program, compile_specs)
        finally:
            self._oracle = self._max_scratch = None

    def _to_tosa(self, original: Original, edge_program: Any, compile_spec: Any) -> Any:
        attempt, oracle, nodes = self.attempt, self._oracle, edge_program.graph.nodes
        name = next((node.meta[METHOD] for node in nodes if METHOD in node.meta), "forward")
        attempt.stage = "tosa"
        attempt.progress("running Arm's passes")
        for node in nodes:
            node.meta[LINEAGE] = node.name
        before = mirror_of(with_own_weights(backup(edge_program)), "delegate", name)

        def lower(source: Mirror) -> Mirror:
            return _lowered(original, with_own_weights(backup(source.origin)), compile_spec, name)[
                1
            ]

        @cache
        def graphs_after_passes() -> Steps:
            attempt.progress("looking for the pass that brought the fault in")
            return attempt.graphs_after_passes(partial(lower, before), "tosa")

        if attempt.settings.verify_each:
            self._verify_each(before, graphs_after_passes())
        result, mirror = _lowered(original, edge_program, compile_spec, name)
        if is_large(mirror):
            # Each pass leaves a copy of the graph behind.
            gc.collect()
            release_memory()
        study = method.study if (method := self.methods.get(name)) else None
        costs = TableCosts(self._measured_on(before), study.original.outputs if study else None)
        tables = Tables(costs.coarse)
        lowered = Lowered(before, mirror, lower, self.session.worker, oracle, tables)
        self._latest = self._fixed(lowered, Passes(graphs_after_passes))
        self.delegates.append(lowered)
        self._keeps_files = bool(artifact_folder(compile_spec))
        if self._latest is not mirror:
            result.processed_bytes = tosa_bytes(self._latest)
            _update_dumps(artifact_folder(compile_spec), tosa_bytes(mirror), result.processed_bytes)
        return result

    def _fixed(self, lowered: Lowered, passes: Passes) -> Mirror:
        attempt, oracle, source = self.attempt, self._oracle, lowered.source
        services = passes, self.around.get(source.name), lowered.tables
        context = attempt.context(*services, for_npu=bool(oracle), oracle=oracle, before=source)
        if most := self._max_scratch:
            budget = min(most, attempt.settings.scratch_budget or most)
            context = replace(context, settings=replace(context.settings, scratch_budget=budget))

        attempt.progress("checking the TOSA graph")
        with attempt.postponing_errors(), lowered.proving_meanwhile():
            outcome = self._examined_at_once(lowered, context)
            if not outcome:
                outcome = attempt.examine(lowered.tosa, context, self._prover(lowered, context))
                lowered.fixed = self.session.rewrites.fixed(lowered.tosa, outcome.mirror)
        if oracle and attempt.report.errors and (wrong := judge(outcome.mirror, oracle).wrong):
            attempt.report.note_link("pte", Link("differs", wrong))
        for coarse in lowered.wrong_tables():
            attempt.report.note_link("tosa", Link("differs", str(coarse)))
        attempt.stop_at_errors()
        if oracle:
            note_prices(attempt.report, outcome, oracle)
        return outcome.mirror

    def _examined_at_once(self, lowered: Lowered, context: Context) -> Outcome | None:
        """A large graph gets one proof, from itself to its last stream. Only if that fails does each fix."""
        attempt, oracle, first = self.attempt, self._oracle, lowered.tosa
        if not oracle or not attempt.settings.fix or not is_large(first):
            return None
        context = replace(context, unchecked={}).having(ProvedLater())
        outcome = examine(first, context, self._prover(lowered, context), True, attempt.progress)
        attempt.progress("proving the command stream")
        # The proof needs the memory that Vela's processes hold.
        self.session.worker.close_all()
        release_memory()
        has_errors = any(own.severity == "error" and not own.fixed for own in outcome.findings)
        if has_errors or not is_proved_at_once(lowered.tosa, outcome.mirror, oracle):
            lowered.tosa = first
            return None
        lowered.fixed = Fixed(lowered.tosa, is_proved=True)
        return attempt.record(outcome, first, context, False)

    def _prover(self, lowered: Lowered, context: Context) -> Prover:
        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if edited.edit and edited.edit.corrects_results:
                # The link to the source judges this graph, and later fixes must keep its bits.
                # Its new tensors stand for none of the source's, as one with no lineage might.
                marked = edited.with_nodes(lambda n: n if n.name in old.by_name else n.marked(lineage=n.name))  # fmt: skip
                lowered.tosa = replace(marked, edit=replace(edited.edit, corrects_results=False))
                return Proof(lowered.tosa)
            if context.ask(ProvedLater):
                return Proof(edited)
            return self.session.rewrites.prover(context.oracle)(old, edited, unsafe)

        return prover

    def _measured_on(self, delegate: Mirror) -> list[tuple[Mirror, Callable[[], Any]]]:
        """The whole method on calibration's calls if those are known, and last the delegate alone."""
        method = self.methods.get(delegate.name) or Method(None)

        def calls(graph: Mirror) -> Any:
            if method.study and graph is method.study.mirror:
                return method.study.original.calls
            try:
                return usable(graph, self.session.inputs.calls(graph))
            except Unusable:
                return []

        whole = method.study.mirror if method.study else method.source
        return [(graph, partial(calls, graph)) for graph in (whole, delegate) if graph]

    def _verify_each(self, before: Mirror, steps: Steps) -> None:
        for index, (_, graph) in enumerate(steps):
            so_far = list(steps[: index + 1]).copy
            context = self.attempt.context(Passes(so_far), event=Event.AFTER_PASS, before=before)
            graph = replace(with_signature(graph, before), name=before.name)
            self.attempt.examine(graph, context, again=True)

    def _vela(self, original: Original, args: Any = None) -> int:
        """Vela can segfault, and must not take the user's process with it."""
        self.attempt.progress("compiling with Vela")
        options = self._latest.vela_options if self._latest and self._oracle else ()
        arguments = [*options, *(args or sys.argv[1:])]
        if self._is_compiled(list(args or ())):
            return 0
        try:
            _, printed = self.session.worker.call("vela", arguments, os.getcwd())
        except TimedOut as failure:
            raise GraphlintError(f"Vela {failure}") from failure
        except ToolFailed as failure:
            if self._oracle:
                self._oracle.require_working()
            if self._latest:
                self.attempt.examine(
                    self._latest, self.attempt.context(failure=failure), again=True
                )
            raise
        print(printed, end="")
        return 0

    def _is_compiled(self, arguments: list[str]) -> bool:
        """Whether a large graph has been priced with these very flags. Vela's output is then written again."""
        graph, oracle = self._latest, self._oracle
        if not graph or not oracle or self._keeps_files or not is_large(graph):
            return False
        price = oracle.known_price(graph)
        if not price or not write_vela_output(
            arguments, oracle.case(graph)[0], oracle.flags, price
        ):
            return False
        print(price.printed, end="")
        return True


def _lowered(to_tosa: Original, program: Any, compile_spec: Any, name: str) -> tuple[Any, Mirror]:
    """The flatbuffer is what Vela gets. Its tensors have the fx nodes' names, and so their lines."""
    modules = []

    def run_passes(original: Original, *args: Any, **kwargs: Any) -> Any:
        with retracing():
            modules.append(module := original(*args, **kwargs))
        return module

    with hooks.installed({hooks.ARM_PASSES: run_passes}):
        result = to_tosa(program, compile_spec)
    metas = {node.name: node.meta for module in modules[:1] for node in module.graph.nodes}

    def located(node: Node) -> Node:
        meta = metas.get(node.name, {})
        marked = node.marked(handle=meta.get("debug_handle"), lineage=meta.get(LINEAGE))
        return replace(marked, source=source_of(meta))

    return result, read_tosa(bytes(result.processed_bytes), name).with_nodes(located)


def _update_dumps(folder: str | None, stock: bytes, fixed: bytes) -> None:
    """The intermediate files that the user asked for must show what was compiled."""
    for file in Path(folder).glob("*.tosa") if folder else ():
        if file.stat().st_size == len(stock) and file.read_bytes() == stock:
            file.write_bytes(fixed)
