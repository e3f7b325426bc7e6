"""The hook on `to_executorch`: the memory plan, the `.pte`, and how that agrees with the float model."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...backend import all_backends, for_delegate
from ...compat.internals import tree_leaves
from ...compat.patching import bound, intercepted, locate
from ...compat.programs import backup, snapshot, with_programs
from ...engine.prove import Proof
from ...errors import Declined
from ...ethosu.footprint import footprint
from ...formats import interface_record
from ...formats.pte import read_pte
from ...ir.mirror import Mirror, Node
from ...rules import Event
from ...rules.services import Magnitudes, Methods
from ..first_call import start_state_once
from ..fx import proof
from ..fx.reader import mirror_of
from ..session import Session
from ..verify.links import LoweringLinks
from ..verify.programs import largest_value

Original = Callable[..., Any]


class EmittingHooks:
    def __init__(self, session: Session, links: LoweringLinks) -> None:
        self.session, self.links = session, links

    def to_executorch(self, original: Original, manager: Any, *args: Any, **kwargs: Any) -> Any:
        session, config = (
            self.session,
            bound(original, (manager, *args), kwargs).arguments.get("config"),
        )
        programs, config, starts_once = self.examine_edge(manager, config)
        original = _starting_state_once(original) if starts_once else original
        manager = self.with_record(manager, programs)
        session.stage = "runtime"
        session.progress("planning memory and writing the program")
        kept = {name: snapshot(program) for name, program in programs.items()}
        # Planning writes into the graphs, and into the pass that does it.
        spare = {name: backup(p) for name, p in programs.items() if mirror_of(p).nested}
        unused = copy.deepcopy(config) if spare and session.settings.fix else None
        results = [original(with_programs(manager, programs), config)]

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if len(results) == 1:
                with _separate_branches():
                    again = {name: spare.get(name) or snapshot(p) for name, p in kept.items()}
                    results.append(original(with_programs(manager, again), unused))
            return Proof(next(m for m in _methods(results[-1]) if m.name == old.name))

        with session.postponing_errors():
            for method in _methods(results[0]):
                context = session.context(for_npu=method.name in session.npu_methods)
                session.examine(method, context, prover if spare else None)
        self.note_needs(_methods(results[-1]))
        self.links.shipped(kept, results[-1])
        return results[-1]

    def with_record(self, manager: Any, programs: dict[str, Any]) -> Any:
        """A script's own file gets the record only where a fix has changed the interface."""
        session = self.session
        if not (session.records_interface or session.settings.unsafe_fixes):
            return manager
        interfaces = session.interfaces(programs)
        ports = (port for sides in interfaces.values() for side in sides for port in side)
        if not session.records_interface and not any(port.layout or port.grid for port in ports):
            return manager
        store = type(manager._named_data_store)()
        store.merge_named_data_store(manager._named_data_store.get_named_data_store_output())
        store.add_named_data(interface_record.KEY, interface_record.as_record(interfaces))
        manager = copy.copy(manager)
        manager._named_data_store = store
        return manager

    def examine_edge(self, manager: Any, config: Any) -> tuple[dict[str, Any], Any, bool]:
        """The programs and the configuration to go on with, and whether state is to start once."""
        from executorch.exir import ExecutorchBackendConfig

        session, given = self.session, manager._edge_programs.items()
        graphs = [_with_initialized(mirror_of(p, "edge", name), config) for name, p in given]
        planner = (config or ExecutorchBackendConfig()).memory_planning_pass
        is_shared = getattr(planner, "share_mutable_buffers", False)
        methods = Methods(graphs, is_shared, self.links.shared)

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if edited.edit and edited.edit.starts_state_once:
                methods.starts_once = True
                return Proof(replace(old))
            if not edited.edit or not edited.edit.shares_state:
                return proof.prove(old, edited, unsafe)
            if not getattr(planner, "alloc_mutable_buffers", False):
                raise Declined("the memory planning that is configured cannot share state")
            methods.share_state = True
            return Proof(replace(old))

        session.ledger.revise(Event.EMITTING)
        programs = {}
        for graph in graphs:
            magnitudes = Magnitudes(partial(largest_value, graph, session.inputs))
            context = session.context(methods, session.core, magnitudes, event=Event.EMITTING)
            programs[graph.name] = session.examine(graph, context, prover, again=True).mirror.origin
        if methods.share_state:
            methods.graphs = [_with_initialized(mirror_of(p, "edge", n), config) for n, p in programs.items()]  # fmt: skip
            for graph in methods.graphs:
                session.examine(
                    graph, session.context(methods, event=Event.STORING), prover, again=True
                )
        if methods.share_state != is_shared:
            planner = copy.deepcopy(planner)
            planner.share_mutable_buffers = True
            config = replace(config or ExecutorchBackendConfig(), memory_planning_pass=planner)
        return programs, config, methods.starts_once

    def note_needs(self, methods: list[Mirror]) -> None:
        report, plans = self.session.report, {m.name: m.plan for m in methods if m.plan}
        needs = [
            footprint(plan) for name, plan in plans.items() if name in self.session.npu_methods
        ]
        report.memory = max(needs, key=lambda memory: memory.sram, default=None)
        if len(sharing := [name for name, plan in plans.items() if plan.shares_state]) > 1:
            remark = (
                f"{' and '.join(sharing)} share their state. The firmware must give them the same "
                "second arena, as Module does with share_memory_arenas."
            )
            report.remarks += [remark] * (remark not in report.remarks)
        for plan in plans.values():
            for backend in all_backends():
                report.unchecked |= backend.stand_ins(plan.kernels)
            for name in {d.backend for d in plan.delegates if not for_delegate(d.backend).is_seen}:
                report.unchecked[f"{name} delegates"] = "graphlint cannot run them"


def _methods(manager: Any) -> list[Mirror]:
    external = {name: len(data) for name, data in (manager._tensor_data or {}).items()}
    methods = read_pte(manager.buffer)
    return [replace(m, plan=m.plan and replace(m.plan, external=external)) for m in methods]


def _starting_state_once(original: Original) -> Original:
    def emit(emit_program: Original, *args: Any, **kwargs: Any) -> Any:
        start_state_once(emitted := emit_program(*args, **kwargs))
        return emitted

    def to_executorch(*args: Any) -> Any:
        emitter = locate("executorch.exir.emit._emit_program:emit_program")
        assert emitter
        with intercepted(emitter, emit):
            return original(*args)

    return to_executorch


@contextlib.contextmanager
def _separate_branches() -> Iterator[None]:
    """ExecuTorch plans every branch and loop from the same address. Here each follows the last."""
    ends: dict[int, list[int]] = {}

    def plan(original: Original, algorithm: Any, parent: Any, alignment: int, node: Any, *rest: Any, **named: Any) -> Any:  # fmt: skip
        sizes = original(algorithm, parent, alignment, node, *rest, **named)
        starts = ends.setdefault(id(parent), [])
        starts += [0] * (len(sizes) - len(starts))
        inner = (m for m in getattr(parent, node.target).modules() if hasattr(m, "graph"))
        specs = tree_leaves([n.meta.get("spec") for module in inner for n in module.graph.nodes])
        for spec in {
            id(s): s for s in specs if getattr(s, "mem_offset", None) is not None
        }.values():
            spec.mem_offset += starts[spec.mem_id]
        starts[: len(sizes)] = [start + size for start, size in zip(starts, sizes)]
        return list(starts)

    if not (function := locate("executorch.exir.memory_planning:_handle_submodule")):
        raise Declined("this release plans branches in an unknown way")
    with intercepted(function, plan):
        yield


def _with_initialized(mirror: Mirror, config: Any) -> Mirror:
    """The marks that the user's own `InitializedMutableBufferPass` is about to set."""
    passes = getattr(config, "passes", None) or []
    passes = passes.get(mirror.name, []) if isinstance(passes, dict) else passes
    keeping = [step for step in passes if type(step).__name__ == "InitializedMutableBufferPass"]
    patterns = [pattern for step in keeping for pattern in step.patterns]

    def marked(node: Node) -> Node:
        is_kept = node.op == "input" and any(pattern in node.name for pattern in patterns)
        return node.marked(keeps_initial=True) if is_kept else node

    return mirror.with_nodes(marked)
