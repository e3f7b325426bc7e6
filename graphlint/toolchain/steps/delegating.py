"""From edge programs to their delegates: the checks before and after, and the step itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...analysis.state import mutated_buffers
from ...backend import for_delegate, for_tools
from ...compat import hooks
from ...compat.programs import delegates_in
from ...engine.examine import examine
from ...errors import Declined
from ...findings import Finding
from ...ir.call import Call
from ...ir.mirror import Mirror
from ...rules import Event, all_rules
from ...rules.services import Methods
from ..driver.attempt import Attempt
from ..driver.links import settle
from ..driver.search import Step
from ..fx import proof
from ..fx.reader import mirror_of
from ..verify import interfaces
from ..verify.coverage import covering
from ..verify.delegates import Lowered
from ..verify.link import Link
from ..verify.opaque import OpaqueDelegate
from ..verify.partitions import delegate_calls, has_same_operators
from ..verify.programs import Differs
from .model import Model, ModelStep
from .partitioning import Partitioning
from .tosa import ArmBackend


@dataclass
class BeforeDelegating(ModelStep):
    #: By method.
    partitioners: Mapping[str, Any]

    def take(self, model: Model, attempt: Attempt) -> Model:
        tools = {
            name: for_tools(p) for name, p in self.partitioners.items() if name in model.methods
        }
        for name, (backend, partitioner) in tools.items():
            method = model.methods[name]
            if attempt.session.oracle(backend.compiler_flags(partitioner)):
                method = replace(method, for_npu=True)
            if backend.lowers_to_tosa:
                attempt.ledger.withdraw(_is_early_cost)
            graph, costs = mirror_of(method.program, "edge", name), not backend.lowers_to_tosa
            model = model.with_methods({name: method.examined(attempt, graph, attempt.context(), costs)})  # fmt: skip
        through_tosa = any(backend.lowers_to_tosa for backend, _ in tools.values())
        return _examined_together(model, attempt) if through_tosa else model


def _is_early_cost(finding: Finding) -> bool:
    rule = all_rules().get(finding.rule)
    return bool(rule and rule.cost) and finding.stage == "export" and not finding.fixed


def _examined_together(model: Model, attempt: Attempt) -> Model:
    """Shared state changes its type in all methods or in none."""
    graphs = list(model.graphs().values())
    context = attempt.context(Methods(graphs), event=Event.PARTITIONING)
    outcomes = [examine(graph, context, proof.prove, True, attempt.progress) for graph in graphs]
    types = {(t, n.dtype) for o in outcomes for t, n in o.mirror.by_target.items() if t in model.shared}  # fmt: skip
    if len(types) > len(model.shared):
        outcomes = [examine(graph, context) for graph in graphs]
    fixed = (attempt.record(o, graph, context, True).mirror for o, graph in zip(outcomes, graphs))
    return model.with_programs({graph.name: graph.origin for graph in fixed})


@dataclass
class Delegate(ModelStep):
    stage = "partition"
    partitioners: Mapping[str, Any]
    #: Gets a manager or one program, and gives it with delegates.
    call: Callable[[Any], Any]

    def take(self, model: Model, attempt: Attempt) -> Model:
        attempt.progress("partitioning")
        before = {
            name: graph for name, graph in model.graphs().items() if name in self.partitioners
        }
        model = model.with_programs(dict(attempt.choices.repartitioned))
        partitioning = Partitioning(attempt, model, [n for n in self.partitioners if n in before])
        arm = ArmBackend(attempt, model.methods, partitioning.surroundings)
        with hooks.installed(partitioning.hooks() | arm.hooks()):
            model = model.holding(self.call(model.for_executorch()))
        for name, earlier in before.items():
            later = mirror_of(model.programs[name], "edge", name)
            _Links(attempt, earlier, later, arm.delegates).settle()
        if (link := attempt.report.links.get("tosa")) and link.outcome == "agrees":
            attempt.ledger.revise(Event.AGREED)
        return replace(model, rejections={**partitioning.rejections, **model.rejections})


@dataclass
class CompileWhole(Step):
    """`to_backend` with a back end's name. No call binds the result, so nothing is compared."""

    call: Callable[[], Any]

    def run(self, program: None, attempt: Attempt) -> Any:
        with hooks.installed(ArmBackend(attempt, {}, {}).hooks()):
            return self.call()


@dataclass
class AfterDelegating(ModelStep):
    """Looks at what the partitioners have left on the CPU."""

    #: ExecuTorch's own checks of a manager.
    check: Callable[[Any], object] = id

    def take(self, model: Model, attempt: Attempt) -> Model:
        self.check(model.for_executorch())
        attempt.ledger.revise(Event.DELEGATED)
        for name, graph in model.graphs().items():
            method, graph = model.methods[name], model.with_reasons(graph)
            context = attempt.context(event=Event.DELEGATED, for_npu=method.for_npu)
            model = model.with_methods({name: method.examined(attempt, graph, context)})
        return model


class _Links:
    """One method's partitioning: the cut itself, and then each delegate on the inputs that it got."""

    def __init__(
        self, attempt: Attempt, earlier: Mirror, later: Mirror, lowered: list[Lowered]
    ) -> None:
        self.attempt, self.earlier, self.later, self.lowered = attempt, earlier, later, lowered
        self.inputs = attempt.session.inputs
        self._given: dict[Any, list[Call]] | None = None
        self._latest: tuple[Lowered, list[Call]] | None = None

    def settle(self) -> None:
        attempt, earlier, modules = self.attempt, self.earlier, delegates_in(self.later.origin)
        settle(attempt, Link("edge", "partition", earlier, lambda _: self._calls()), None)
        backends = ((module, for_delegate(module.backend_id)) for module in modules)
        runnable = [module for module, own in backends if own.can_run and not own.is_emulated]
        if runnable and attempt.settings.fix:
            # The `.pte` would show the same, but too late to partition again.
            settle(attempt, Link("pte", "partition", earlier, self._run_alike), runnable)
        known = {bytes(module.processed_bytes) for module in delegates_in(earlier.origin)}
        through_tosa = (m for m in modules if for_delegate(m.backend_id).lowers_to_tosa)
        if new := [m for m in through_tosa if bytes(m.processed_bytes) not in known]:
            settle(
                attempt, Link("tosa", "tosa", earlier, self._tosa_alike, None, self._narrowed), new
            )

    def _calls(self) -> dict[Any, list[Call]]:
        """What each delegate is given. Raises Differs if the cut is wrong."""
        if self._given is None:
            earlier, later, inputs = self.earlier, self.later, self.inputs
            backends = (for_delegate(module.backend_id) for module in delegates_in(later.origin))
            if all(own.lowers_to_tosa for own in backends) and has_same_operators(earlier, later):
                calls = inputs.calls(earlier) if mutated_buffers(earlier) else covering(earlier, inputs).calls  # fmt: skip
                self._given = delegate_calls(later, calls)
            else:
                self._given = interfaces.require_alike(earlier, later, inputs).sources.calls
        return self._given

    def _run_alike(self, modules: list[Any]) -> None:
        for module in modules:
            source = mirror_of(module.original_module, "delegate")
            OpaqueDelegate(module, source).require_alike(self._calls().get(module, ()))

    def _tosa_alike(self, modules: list[Any]) -> bool:
        delegates = list(map(self._lowered_as, modules))
        try:
            calls = self._calls()
        except Differs as differs:
            raise Declined("the partitioned program is wrong already") from differs
        limit, is_proved = None, True
        # A delegate has no state, so the many calls that wrap the method's show it nothing new.
        most = len(self.inputs.calls(self.earlier)) if mutated_buffers(self.earlier) else None
        for module, lowered in zip(modules, delegates):
            try:
                if lowered is None:
                    raise Declined("a delegate was compiled outside the guard")
                # No call may have taken the branch that a delegate is in.
                given = (calls.get(module) or self.inputs.calls(lowered.source))[:most]
                self._latest = lowered, given
                is_proved &= lowered.require_alike(given)
            except Declined as reason:
                limit = reason
        if limit:
            raise limit
        return is_proved

    def _narrowed(self, mismatch: Any) -> list[Link[Any]]:
        assert self._latest
        return self._latest[0].narrowed(mismatch, self._latest[1])

    def _lowered_as(self, module: Any) -> Lowered | None:
        """Vela's bytes may have been changed since, so a delegate is known by its source."""
        handles = _handles(mirror_of(module.original_module))
        alike = [lowered for lowered in self.lowered if _handles(lowered.source) == handles]
        if lowered := max(alike, key=lambda own: own.source.name == self.later.name, default=None):
            self.attempt.session.delegates[bytes(module.processed_bytes)] = lowered
        return lowered


def _handles(mirror: Mirror) -> list[Any]:
    return [(node.target, node.type, node.marks.handle) for node in mirror.nodes]
