"""Hooks on partitioning, and on cutting each partition out as a program of its own."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import fx

from ...analysis.surroundings import surroundings
from ...backend import for_tools
from ...compat.patching import bound
from ...compat.programs import with_programs
from ...engine.drawing import draw_partitions
from ...engine.prove import Proof
from ...errors import Declined
from ...ir.mirror import Mirror
from ...rules import Event, Phase, all_fixers, all_rules
from ...rules.services import Methods, Repartitioning
from ...settings import Settings
from ..fx import proof
from ..fx.programs import changes_only_tags, partition_mirror, retag
from ..fx.reader import METHOD, mirror_graph, mirror_of
from ..passes import delegation_of
from ..session import Session
from .program_hooks import ProgramHooks

Original = Callable[..., Any]
_MAX_RESTARTS = 4


class _PartitionAgain(BaseException):
    """A fix changed the graph, which a partitioner may not do, so partitioning starts over."""

    def __init__(self, method: str, program: Any) -> None:
        self.method, self.program = method, program


class PartitionHooks:
    def __init__(self, session: Session, programs: ProgramHooks) -> None:
        self.session, self.programs = session, programs
        #: While partitioning is under way, the methods that are still to come.
        self.waiting: list[tuple[str, Any]] | None = None
        self.restarts: Counter[str] = Counter()
        self.depth = 0
        self.method = "forward"
        self.signature: Any = None

    def to_backend(self, original: Original, manager: Any, partitioner: Any) -> Any:
        methods = manager._edge_programs
        self.programs.links.converted(methods)
        chosen = (
            partitioner if isinstance(partitioner, dict) else dict.fromkeys(methods, partitioner)
        )
        result = self.delegate(
            dict(methods),
            chosen,
            lambda fixed: original(with_programs(manager, fixed), partitioner),
        )
        return result if self.programs.lowering_in_one_call else self.programs.delegated(result)

    def to_backend_function(
        self, original: Original, edge_program: Any, partitioner_instance: Any
    ) -> Any:
        if self.waiting is not None:
            return original(edge_program, partitioner_instance)
        result = self.delegate(
            {"forward": edge_program},
            {"forward": partitioner_instance},
            lambda fixed: original(fixed["forward"], partitioner_instance),
        )
        self.session.ledger.revise(Event.DELEGATED)
        return self.programs.after_delegation(result, "forward")

    def delegate(
        self,
        programs: dict[str, Any],
        chosen: dict[str, Any],
        lower: Callable[[dict[str, Any]], Any],
    ) -> Any:
        session = self.session
        for name in (name for name in programs if name in chosen):
            backend, partitioner = for_tools(chosen[name])
            if session.oracle(backend.compiler_flags(partitioner)):
                session.npu_methods.add(name)
            if backend.lowers_to_tosa:
                session.ledger.withdraw(_is_early_cost)
            programs[name] = session.examine_program(
                programs[name], "edge", name, costs=not backend.lowers_to_tosa
            )
        if any(for_tools(partitioner)[0].lowers_to_tosa for partitioner in chosen.values()):
            programs |= self.examine_together(programs)
        as_it_was = session.ledger.snapshot() if session.settings.fix else None

        def redo() -> Any:
            assert as_it_was
            as_it_was()
            return self.partitioned(dict(programs), chosen, lower)

        earlier = {
            name: mirror_of(programs[name], "edge", name) for name in programs if name in chosen
        }
        return self.programs.links.delegated(
            earlier, self.partitioned(dict(programs), chosen, lower), redo
        )

    def examine_together(self, programs: dict[str, Any]) -> dict[str, Any]:
        """State is changed in all methods or in none."""
        session = self.session
        graphs = [mirror_of(program, "edge", name) for name, program in programs.items()]
        context = session.context(Methods(graphs), event=Event.PARTITIONING)
        as_it_was = session.ledger.snapshot() if len(graphs) > 1 else None
        fixed = [
            session.examine(graph, context, proof.prove, again=True).mirror for graph in graphs
        ]
        types = {(t, g.by_target[t].dtype) for g in fixed for t in self.programs.links.shared if t in g.by_target}  # fmt: skip
        if as_it_was and len(types) > len(self.programs.links.shared):
            as_it_was()
            fixed = [session.examine(graph, context, again=True).mirror for graph in graphs]
        return {graph.name: graph.origin for graph in fixed}

    def partitioned(
        self,
        programs: dict[str, Any],
        chosen: dict[str, Any],
        lower: Callable[[dict[str, Any]], Any],
    ) -> Any:
        self.restarts.clear()
        self.session.progress("partitioning")
        while True:
            self.session.stage = "partition"
            self.waiting = [(name, programs[name]) for name in chosen if name in programs]
            self.programs.links.lowerings.clear()
            try:
                return lower(programs)
            except _PartitionAgain as again:
                programs[again.method] = again.program
            finally:
                self.waiting = None

    def partition(self, original: Original, partitioner: Any, *args: Any, **kwargs: Any) -> Any:
        if self.depth:
            return original(partitioner, *args, **kwargs)
        self.method, program = self.waiting.pop(0) if self.waiting else ("forward", None)
        self.depth += 1
        try:
            result = original(partitioner, *args, **kwargs)
        finally:
            self.depth -= 1
        for node in (
            partition_mirror(result, self.method).nodes if self.session.watcher.skipped else ()
        ):
            spec = result.partition_tags.get(node.partition)
            if spec and delegation_of(node.op, spec.backend_id) in self.session.watcher.skipped:
                del node.origin.meta["delegation_tag"]
        self.examine(result, program)
        return result

    def examine(self, result: Any, program: Any) -> None:
        session, name = self.session, self.method
        mirror = partition_mirror(result, name)
        may_repartition = program is not None and self.restarts[name] < _MAX_RESTARTS
        session.methods[id(result.tagged_exported_program.graph_module)] = name
        reshaped: list[Any] = []

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if not may_repartition or (changes_only_tags(old, edited) and not reshaped):
                return retag(result, old, edited)
            # The partitioner saw fake weights. The same edit is made, and proven, on the real program.
            real = mirror_of(reshaped[-1] if reshaped else program, "edge", name)
            proven = proof.prove(real, _carried_over(edited, real), unsafe)
            reshaped.append(proven.mirror.origin)
            return Proof(edited, proven.notes)

        if session.settings.drawings:
            session.report._drawings.setdefault("partitions", {})[name] = draw_partitions(mirror)
        known = list(session.report.errors)
        with session.postponing_errors():
            for_npu = name in session.npu_methods
            context = session.context(may_repartition and Repartitioning(), for_npu=for_npu)
            session.examine(mirror, context, prover)
        if reshaped:
            self.restarts[name] += 1
            session.ledger.withdraw(
                lambda f: f.stage == "partition" and not f.fixed and f not in known
            )
            raise _PartitionAgain(name, reshaped[-1])
        session.stop_at_errors()
        if session.settings.sram_budget is not None or session.settings.flash_budget is not None:
            integer_io = _will_convert_ends(session.settings)
            session.surroundings[name] = surroundings(partition_mirror(result, name), integer_io)
        session.stage = "delegate"

    def reject(self, original: Original, reporter: Any, node: Any, reason: str) -> Any:
        self.session.rejections.setdefault(f"{self.method}:{node.name}", reason)
        return original(reporter, node, reason)

    def note_signature(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        self.signature = made[0]
        return made

    def cut_out(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """Where torch refuses a partition's signature, there is no program to check, only its parts."""
        call = bound(original, args, kwargs).arguments
        session, module = self.session, call["submodule"]
        name = session.methods.get(id(call["owning_program"].graph_module), "forward")
        self.signature = None
        try:
            made = original(*args, **kwargs)
        except Exception:
            if self.signature is None:
                raise
            mirror = mirror_graph(module, "delegate", name, self.signature)
            context = session.context(event=Event.REFUSED)
            fixed = session.examine(
                mirror, context, lambda _, new, __: _reorder(new, call["call_module_node"])
            )
            if fixed.mirror is mirror:
                raise
            made = original(*args, **kwargs)
        mirror = mirror_of(made[0], "delegate", name)
        for node in made[0].graph.nodes:
            node.meta[METHOD] = name
        session.examine(mirror, session.context(), costs=False)
        return made


def _will_convert_ends(settings: Settings) -> bool:
    """Whether a fix will change the calling convention once the delegates are made."""
    fixers = (
        name for name, fixer in all_fixers().items() if fixer.order == Phase.CALLING_CONVENTION
    )
    late = (name for name in fixers if Event.DELEGATED in all_rules()[name].revised_at)
    return settings.fix and settings.unsafe_fixes and any(map(settings.runs, late))


def _is_early_cost(finding: Any) -> bool:
    rule = all_rules().get(finding.rule)
    return bool(rule and rule.cost) and finding.stage == "export" and not finding.fixed


def _carried_over(edited: Mirror, real: Mirror) -> Mirror:
    """An edit of the partitioner's copy, as an edit of the program that it was copied from."""

    def carried(node: Any) -> Any:
        marks = replace(node.marks, tag=None)
        twin = real.by_name.get(node.origin.name) if node.origin is not None else None
        return replace(node, marks=marks, origin=twin.origin if twin else node.origin)

    return replace(
        edited, nodes=list(map(carried, edited.nodes)), origin=real.origin, dialect="edge"
    )


def _reorder(edited: Mirror, call: fx.Node) -> Proof:
    """Reorder a partition's outputs together with the items that its parent takes from it."""
    order = edited.edit.output_order if edited.edit else None
    if order is None or any(user.target is not operator.getitem for user in call.users):
        raise Declined("the partition's results are not read one by one")
    output = edited.origin.graph.output_node()
    output.args = (tuple(output.args[0][slot] for slot in order),)
    edited.origin.recompile()
    for user in list(call.users):
        user.update_arg(1, order.index(user.args[1]))
    if isinstance(call.meta.get("val"), list | tuple):
        call.meta["val"] = [call.meta["val"][slot] for slot in order]
    return Proof(edited)
