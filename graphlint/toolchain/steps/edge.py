"""From exported programs to the edge dialect, and through the user's passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...analysis.history import with_signature
from ...backend import for_tools
from ...compat.programs import programs_of, snapshot, with_own_weights
from ...compat.speedups import compile_now, retracing
from ...ir.mirror import Mirror
from ...rules.services import Passes
from ..driver.attempt import Attempt
from ..driver.links import settle
from ..fx import proof
from ..fx.reader import mirror_of
from ..trials.support import ArmSupport
from ..verify.interfaces import require_same
from ..verify.link import Link
from .model import Model, ModelStep
from .workarounds import worked_around


@dataclass
class CheckExported(ModelStep):
    stage = "export"
    partitioners: Mapping[str, Sequence[Any]]

    def take(self, model: Model, attempt: Attempt) -> Model:
        attempt.ledger.opened = 1
        attempt.progress("checking the exported program")
        for name, graph in model.graphs("export").items():
            backend, partitioner = for_tools(*self.partitioners.get(name, ()))
            oracle = attempt.session.oracle(backend.compiler_flags(partitioner))
            support = oracle and ArmSupport(backend.compile_spec_of(partitioner), oracle)
            context = attempt.context(support, for_npu=bool(oracle), oracle=oracle)
            # The passes to TOSA remove many costs anyway; what they leave is priced at that stage.
            method = model.methods[name].examined(attempt, graph, context, not backend.lowers_to_tosa)  # fmt: skip
            fixed = graph if method.program is graph.origin else mirror_of(method.program, "export", name)  # fmt: skip
            method = replace(method, source=graph, exported=fixed, for_npu=bool(oracle))
            model = model.with_methods({name: method})
        return model


@dataclass
class ToEdge(ModelStep):
    #: Gets the programs by method, and gives a manager.
    call: Callable[[dict[str, Any]], Any]

    def take(self, model: Model, attempt: Attempt) -> Model:
        attempt.progress("converting to the edge dialect")
        before = model.graphs("export")
        programs = {name: worked_around(graph, attempt).origin for name, graph in before.items()}
        with retracing():
            model = model.holding(self.call(programs))
        for name, program in model.programs.items():
            compile_now(program.graph_module)
            settle(attempt, _link(before[name], attempt), model.manager)
        return model


@dataclass
class Transform(ModelStep):
    #: Gets a manager, and gives the one after the user's passes.
    call: Callable[[Any], Any]

    def copied(self, program: Model) -> Model:
        return program.with_programs({n: with_own_weights(snapshot(p)) for n, p in program.programs.items()})  # fmt: skip

    def take(self, model: Model, attempt: Attempt) -> Model:
        """Only a few passes run here, so each one's result is mirrored as it comes."""
        before, kept = model.graphs(), self.copied(model)
        with attempt.recording("edge") as steps:
            try:
                model = model.holding(self.call(model.for_executorch()))
            except Exception:
                # The verifier's complaint names no pass; the last graph that was seen may explain it.
                for start in before.values() if len(before) == 1 and steps else ():
                    last = replace(with_signature(steps[-1][1], start), name=start.name)
                    context = attempt.context(Passes(lambda: steps), before=start)
                    attempt.examine(last, context, costs=False, again=True)
                raise
        share, fixed = 0 if len(steps) % len(before) else len(steps) // len(before), {}
        for index, (name, graph) in enumerate(model.graphs().items()):
            own = Passes(list(steps[index * share : (index + 1) * share]).copy)
            context = attempt.context(own, before=before[name])
            fixed[name] = attempt.examine(graph, context, proof.prove, False, True).mirror.origin
        for graph in kept.graphs().values():
            link = _link(graph, attempt, lambda: self.call(self.copied(kept).for_executorch()))
            settle(attempt, link, model.manager)
        return model.with_programs(fixed)


@dataclass
class CheckEdge(ModelStep):
    """For programs that no partitioner is about to get."""

    #: ExecuTorch's own checks of a manager.
    check: Callable[[Any], object] = id

    def take(self, model: Model, attempt: Attempt) -> Model:
        self.check(model.for_executorch())
        return model.with_methods({
            name: model.methods[name].examined(attempt, graph, attempt.context(), costs=False)
            for name, graph in model.graphs().items()
        })  # fmt: skip


def _link(earlier: Mirror, attempt: Attempt, passes: Callable[[], Any] | None = None) -> Link[Any]:
    same = partial(require_same, earlier, attempt.session.inputs)
    return Link(
        "edge", "edge", earlier, lambda later: same(programs_of(later)[earlier.name]), passes
    )
