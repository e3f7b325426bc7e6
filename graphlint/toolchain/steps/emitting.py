"""From edge programs to the `.pte`: state, the memory plan, and the file's own rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...backend import all_backends, for_delegate
from ...compat import emitting
from ...compat.programs import backup, snapshot
from ...ethosu.footprint import footprint
from ...formats import interface_record
from ...formats.pte import read_pte
from ...ir.mirror import Mirror, Node
from ...rules import Event
from ...rules.services import Magnitudes, Methods
from ..driver.attempt import Attempt, only_proposals
from ..fx import proof
from ..fx.interface import scale_methods
from ..verify.programs import largest_value
from .model import Model, ModelStep
from .shipping import verify_file


class ReadyToShip(ModelStep):
    """What `graphlint lower` adds to a script's own steps."""

    def take(self, model: Model, attempt: Attempt) -> Model:
        scales = scale_methods({name: method.interface for name, method in model.methods.items()})
        return model.holding(emitting.ready_to_ship(model.for_executorch(), scales))


@dataclass
class Emit(ModelStep):
    #: Gets a manager and a configuration, and gives the `.pte`'s manager.
    call: Callable[[Any, Any], Any]
    config: Any
    #: A script's own file gets the record of its interface only where a fix has changed that.
    records_interface: bool = False

    def copied(self, program: Model) -> Model:
        """Planning writes into the graphs, and into their branches."""
        graphs = program.graphs().items()
        return program.with_programs({n: (backup if g.nested else snapshot)(g.origin) for n, g in graphs})  # fmt: skip

    def take(self, model: Model, attempt: Attempt) -> Any:
        config = emitting.configured(self.config, attempt.choices)
        model = _with_state_checked(model, attempt, config)
        manager = self._with_record(model, attempt)
        attempt.stage = "runtime"
        attempt.progress("planning memory and writing the program")
        kept = model.with_programs({name: snapshot(p) for name, p in model.programs.items()})
        with emitting.applying(attempt.choices):
            result = self.call(manager, config)
        external = emitting.external_data(result)
        methods = [
            replace(method, plan=method.plan and replace(method.plan, external=external))
            for method in read_pte(result.buffer)
        ]
        for_npu = [name for name, method in model.methods.items() if method.for_npu]
        with attempt.postponing_errors():
            for method in methods:
                attempt.examine(method, attempt.context(for_npu=method.name in for_npu), only_proposals)  # fmt: skip
        _note_needs(attempt, methods, for_npu)
        attempt.ledger.opened = -1
        verify_file(attempt, kept, result)
        return result

    def _with_record(self, model: Model, attempt: Attempt) -> Any:
        manager = model.for_executorch()
        if not (self.records_interface or attempt.settings.unsafe_fixes):
            return manager
        interfaces = {name: method.interface for name, method in model.methods.items()}
        ports = (port for sides in interfaces.values() for side in sides for port in side)
        if not self.records_interface and not any(port.layout or port.grid for port in ports):
            return manager
        estimate = attempt.so_far().after if self.records_interface else None
        record = interface_record.as_record(interfaces, estimate.cycles if estimate else None)
        return emitting.with_named_data(manager, interface_record.KEY, record)


def _with_state_checked(model: Model, attempt: Attempt, config: Any) -> Model:
    def methods_of(model: Model) -> Methods:
        graphs = [
            _with_initialized(model.with_reasons(own), config) for own in model.graphs().values()
        ]
        shares, can_share = emitting.shares_state(config), emitting.can_share_state(config)
        return Methods(graphs, shares, model.shared, can_share)

    attempt.ledger.revise(Event.EMITTING)
    for graph in (methods := methods_of(model)).graphs:
        magnitudes = Magnitudes(partial(largest_value, graph, attempt.session.inputs))
        context = attempt.context(methods, attempt.session.core, magnitudes, event=Event.EMITTING)
        fixed = attempt.examine(graph, context, proof.prove, again=True).mirror
        model = model.with_programs({graph.name: fixed.origin})
    for graph in (methods := methods_of(model)).graphs if methods.share_state else ():
        attempt.examine(graph, attempt.context(methods, event=Event.STORING), only_proposals, again=True)  # fmt: skip
    return model


def _with_initialized(mirror: Mirror, config: Any) -> Mirror:
    """The marks that the user's own `InitializedMutableBufferPass` is about to set."""
    patterns = emitting.initialized_patterns(config, mirror.name)

    def marked(node: Node) -> Node:
        is_kept = node.op == "input" and any(pattern in node.name for pattern in patterns)
        return node.marked(keeps_initial=True) if is_kept else node

    return mirror.with_nodes(marked)


def _note_needs(attempt: Attempt, methods: Sequence[Mirror], for_npu: Sequence[str]) -> None:
    report, plans = attempt.report, {m.name: m.plan for m in methods if m.plan}
    needs = (footprint(plan) for name, plan in plans.items() if name in for_npu)
    report.memory = max(needs, key=lambda memory: memory.sram, default=None)
    if len(sharing := [name for name, plan in plans.items() if plan.shares_state]) > 1:
        report.remarks.append(
            f"{' and '.join(sharing)} share their state. The firmware must give them the same "
            "second arena, as Module does with share_memory_arenas."
        )
    for plan in plans.values():
        for backend in () if attempt.settings.firmware else all_backends():
            report.unchecked |= backend.stand_ins(plan.kernels)
        for name in {d.backend for d in plan.delegates if not for_delegate(d.backend).is_seen}:
            report.unchecked[f"{name} delegates"] = "graphlint cannot run them"
