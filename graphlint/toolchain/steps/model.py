"""The program that goes from step to step once a model is exported."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...compat.programs import programs_of, with_programs
from ...engine.prove import Proof
from ...formats.interface_record import Interface
from ...ir.mirror import Mirror
from ...rules import Context
from ..accuracy.study import Study
from ..driver.attempt import Attempt
from ..driver.search import Step
from ..fx import proof
from ..fx.interface import Layouts, interface_of
from ..fx.reader import mirror_of


@dataclass(frozen=True)
class Method:
    program: Any
    #: Its accuracy, where it was quantized under the guard.
    study: Study | None = None
    #: As the user exported it, and after the fixes of the `export` stage.
    source: Mirror | None = None
    exported: Mirror | None = None
    layouts: Layouts = field(default_factory=lambda: Layouts({}, {}))
    for_npu: bool = False

    @property
    def interface(self) -> Interface:
        return interface_of(mirror_of(self.program, "edge"), self.layouts, self.source)

    def examined(
        self, attempt: Attempt, graph: Mirror, context: Context, costs: bool = True
    ) -> Method:
        """With the fixes of `graph`, which mirrors its program. They may change its calling convention."""
        layouts = self.layouts

        def prove(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            nonlocal layouts
            proven, layouts = proof.prove(old, edited, unsafe), layouts.after(edited)
            attempt.session.inputs.convert(old, edited)
            return proven

        fixed = attempt.examine(graph, context, prove, costs, again=True).mirror
        return replace(self, program=fixed.origin, layouts=layouts)


@dataclass(frozen=True)
class Model:
    methods: Mapping[str, Method]
    #: ExecuTorch's program manager, once there is one. The methods' own programs count.
    manager: Any = None
    #: The buffers that are one tensor in several methods.
    shared: Sequence[str] = ()
    #: Why a partitioner left a node on the CPU, by method and node.
    rejections: Mapping[tuple[str, str], str] = field(default_factory=dict)

    @property
    def programs(self) -> dict[str, Any]:
        return {name: method.program for name, method in self.methods.items()}

    @property
    def studies(self) -> dict[str, Study]:
        return {name: method.study for name, method in self.methods.items() if method.study}

    def graphs(self, stage: str = "edge") -> dict[str, Mirror]:
        return {name: mirror_of(program, stage, name) for name, program in self.programs.items()}

    def for_executorch(self) -> Any:
        """A manager with these programs, or else the one program."""
        programs = self.programs
        return (
            programs["forward"] if self.manager is None else with_programs(self.manager, programs)
        )

    def holding(self, result: Any) -> Model:
        """The same methods, as a call of ExecuTorch's has returned them."""
        if programs := programs_of(result):
            return replace(self.with_programs(programs), manager=result)
        return self.with_programs({"forward": result})

    def with_reasons(self, graph: Mirror) -> Mirror:
        """A method's graph, in which each node knows why a partitioner has left it."""
        return graph.with_nodes(
            lambda n: n.marked(rejected=self.rejections.get((graph.name, n.name)))
        )

    def with_programs(self, programs: Mapping[str, Any]) -> Model:
        return self.with_methods({n: replace(self.methods[n], program=p) for n, p in programs.items()})  # fmt: skip

    def with_methods(self, methods: Mapping[str, Method]) -> Model:
        return replace(self, methods={**self.methods, **methods})


class ModelStep(Step):
    #: The stage that a crash in it is filed under.
    stage = "edge"

    def run(self, program: Model, attempt: Attempt) -> Any:
        methods = program.methods.values()
        attempt.stage, attempt.sources = self.stage, [m.exported for m in methods if m.exported]
        attempt.npu_sources = [m.exported for m in methods if m.exported and m.for_npu]
        return self.take(program, attempt)

    @abstractmethod
    def take(self, model: Model, attempt: Attempt) -> Any:
        """The step's own work, once the attempt knows the model's sources."""
