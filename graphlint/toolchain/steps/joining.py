"""Connecting each call in the user's script to the lowering so far.

Between two calls a script can do anything: take another model, wrap this one, or edit its weights.
A program that no step has made starts a new lowering, and the verdict then starts there too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from ...analysis.quantization import is_quantized
from ...analysis.state import mutated_buffers
from ...compat.internals import tree_leaves
from ...compat.programs import constant_methods_of, programs_of
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.failures import Unverified
from ...rules.services import FrozenBuffers
from ..accuracy.study import Study
from ..driver.attempt import Attempt
from ..driver.links import report_unverified
from ..driver.search import Lowering, Step, take
from ..driver.session import Session
from ..fx.execution import storage_of
from ..fx.reader import mirror_of
from ..fx.sharing import shared_buffers
from ..verify.identity import Identity
from .model import Method, Model

NO_FLOAT_MODEL = "it needs the float model and its calibration"
_ANOTHER_MODEL = "the lowered model is not one that convert_pt2e returned under this guard"


class Converted(NamedTuple):
    """A model that was quantized under the guard."""

    identity: Identity
    study: Study | None
    #: The float model's own buffers, which show whether another method has them too.
    buffers: Mapping[str, Any]


def require_measured_goal(attempt: Attempt, reason: str) -> None:
    for goal in attempt.settings.goals:
        attempt.report.unchecked[goal] = reason
        report_unverified(attempt, "export", Unverified(goal, reason, is_goal=True))


@dataclass
class _StartOver(Step):
    """Nothing that was found of earlier programs holds for this one."""

    start: str
    has_others: bool
    needs_accuracy: bool

    def run(self, program: Model, attempt: Attempt) -> Model:
        attempt.report.start_at(self.start)
        if self.has_others:
            attempt.report.unchecked["accuracy"] = _ANOTHER_MODEL
        if self.needs_accuracy:
            require_measured_goal(attempt, _ANOTHER_MODEL if self.has_others else NO_FLOAT_MODEL)
        return program


@dataclass
class _ReportFrozen(Step):
    falls_back = False
    #: By each method's float graph.
    frozen: Mapping[Mirror, FrozenBuffers]

    def run(self, program: Model, attempt: Attempt) -> Model:
        for graph, buffers in self.frozen.items():
            attempt.examine(graph, attempt.context(buffers, event=Event.JOINING))
        return program


def _frozen(
    graphs: Mapping[str, Mirror], found: Mapping[str, Converted]
) -> dict[Mirror, FrozenBuffers]:
    writers = {
        (target, storage_of(own.buffers.get(target))): name
        for name, own in found.items()
        for target in mutated_buffers(graphs[name])
    }
    frozen: dict[Mirror, FrozenBuffers] = {}
    for name, own in found.items():
        if not own.study:
            continue
        source = replace(own.study.original.mirror, name=name)
        lost = {
            target: writer
            for (target, memory), writer in writers.items()
            if memory == storage_of(own.buffers.get(target))
            and target in source.by_target.keys() - graphs[name].by_target.keys()
            and source.users(source.by_target[target])
        }
        frozen |= {source: FrozenBuffers(lost)} if lost else {}
    return frozen


class _Watched:
    """Lists and dictionaries that the script holds too."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read, self._items = read, tree_leaves(read())

    @property
    def is_unchanged(self) -> bool:
        return list(map(id, tree_leaves(self._read()))) == list(map(id, self._items))


class _Returned(NamedTuple):
    """One call of the script's, as it ended."""

    lowering: Lowering
    programs: dict[str, Identity]
    #: The programs that its first step got.
    start: dict[str, Identity]
    arguments: _Watched
    extras: _Watched


class Joins:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.converted: list[Converted] = []
        self._returned: list[_Returned] = []

    def exported(self, programs: Mapping[str, Any]) -> Lowering:
        graphs = {name: mirror_of(program, "export", name) for name, program in programs.items()}
        found: dict[str, Converted] = {}
        for name, graph in reversed(graphs.items()):
            if own := self._converted_as(graph, list(found.values())):
                found[name] = own
        has_stranger = any(is_quantized(graphs[name]) for name in graphs.keys() - found.keys())
        found = {} if has_stranger else found
        methods = {
            n: Method(p, found[n].study if n in found else None) for n, p in programs.items()
        }
        buffers = {name: own.buffers for name, own in found.items() if own.study}
        lowering = Lowering(Model(methods, shared=shared_buffers(graphs, buffers)))
        start = _StartOver("given program", bool(self.converted), has_stranger)
        if frozen := _frozen(graphs, found):
            return take(self.session, lowering, _ReportFrozen(frozen))
        return lowering if found else take(self.session, lowering, start)

    def _converted_as(self, graph: Mirror, taken: list[Converted]) -> Converted | None:
        """The model that was quantized here, if this is that model. Of two equal ones, the latest."""
        if not (known := self.converted[::-1]):
            return None
        own = Identity(graph.origin, "export")
        known.sort(key=lambda c: (c.identity.nearness(own), c not in taken), reverse=True)
        same = (c for c in known if c.identity.is_same(own))
        alike = (c for c in known if c.identity.is_alike(own, self.session.inputs))
        return next(chain(same, alike), None)

    def returned(self, lowering: Lowering, *arguments: Any) -> Any:
        """What the user's call returns. Its steps hold `arguments`, and may be taken again with them."""
        model = lowering.program.holding(result := lowering.program.for_executorch())
        start = (lowering.start or lowering).program.programs
        watched = _Watched(lambda: arguments), _Watched(partial(_extras, result))
        entry = replace(lowering, program=model), _identities(model.programs), _identities(start)
        self._returned.append(_Returned(*entry, *watched))
        return result

    def edge(self, given: Any) -> Lowering:
        """For a manager or an edge program. Only one that is unchanged can be lowered over again."""
        own = _identities(programs := programs_of(given) or {"forward": given})
        earlier = [entry for entry in self._returned[::-1] if entry.programs.keys() >= own.keys()]
        same = [e for e in earlier if all(e.programs[n].is_same(own[n]) for n in own)]
        for entry in same:
            if entry.lowering.program.for_executorch() is given and self._is_repeatable(entry):
                return entry.lowering
        alike = (e for e in earlier[:1] if all(e.programs[n].is_alike(own[n], self.session.inputs) for n in own))  # fmt: skip
        for lowering, *_ in chain(same, alike):
            methods = {n: replace(lowering.program.methods[n], exported=None) for n in programs}
            return lowering.sealed(Model(methods, shared=lowering.program.shared).holding(given))
        lowering = Lowering(Model({n: Method(p) for n, p in programs.items()}).holding(given))
        start = _StartOver("given edge program", bool(self.converted), True)
        return take(self.session, lowering, start) if self._returned or self.converted else lowering

    def _is_repeatable(self, entry: _Returned) -> bool:
        """Whether its steps would give what the script holds now, if they were taken again."""
        lowering = entry.lowering
        steps, start = set(map(id, lowering.steps)), (lowering.start or lowering).program.programs
        calls = (e for e in self._returned if id(e.lowering.steps[-1]) in steps)
        return (
            entry.extras.is_unchanged
            and all(call.arguments.is_unchanged for call in calls)
            and all(entry.start[name].is_same(now) for name, now in _identities(start).items())
        )


def _identities(programs: Mapping[str, Any]) -> dict[str, Identity]:
    return {name: Identity(program, "edge") for name, program in programs.items()}


def _extras(given: Any) -> Any:
    """What else a script may change in a manager or an edge program."""
    programs = (programs_of(given) or {"forward": given}).values()
    return constant_methods_of(given), [node.meta for p in programs for node in p.graph.nodes]
