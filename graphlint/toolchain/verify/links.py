"""The links from the exported program to the `.pte`, as the guard's hooks meet them."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, cycle, groupby, islice
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from ...analysis.quantization import is_quantized
from ...analysis.state import mutated_buffers
from ...backend import for_delegate
from ...compat.kernels import torch_kernel
from ...compat.programs import delegates_in
from ...errors import Declined, GraphlintError
from ...ethosu.isa import NotModelled
from ...findings import Finding, Proved, Quality
from ...formats.pte_file import PteFile
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.accuracy import Measurer
from ...rules.failures import Mismatch, Unverified
from ...rules.services import ShippedQuality
from ...runtime.host import Host
from ...runtime.program import DIRTY_RAM, Program
from ..accuracy.shipping import Shipping, calls_in_order
from ..accuracy.study import Study
from ..fx.inputs import Call
from ..fx.reader import mirror_of
from ..fx.sharing import shared_buffers
from ..passes import delegation_of
from ..session import Session
from . import interfaces
from .chain import Link, settle, tell_unverified
from .coverage import covering
from .delegates import Lowered
from .joins import Handed
from .opened import Opened
from .programs import Differs, Sources
from .shipped import Shipped, require_alike_in_order

NO_FLOAT_MODEL = "it needs the float model and its calibration"
ANOTHER_MODEL = "what was lowered is not a model that was quantized here, as conversion left it"


def require_measured_goal(session: Session, reason: str) -> None:
    report = session.report
    if session.settings.min_sqnr is None or report.accuracy or "min-sqnr" in report.unchecked:
        return
    report.unchecked["min-sqnr"] = reason
    tell_unverified(session, "export", Unverified("min-sqnr", reason, is_goal=True))


class LoweringLinks:
    def __init__(self, session: Session) -> None:
        self.session = session
        #: The models that were quantized under the guard, with their accuracy where it is measured.
        self.references: list[tuple[Handed, Study | None]] = []
        #: What Arm's backend has made in the latest partitioning.
        self.lowerings: list[Lowered] = []
        self._by_blob: dict[bytes, Lowered] = {}
        self._exported: dict[str, Mirror] = {}
        #: The buffers that are one tensor in several methods.
        self.shared: list[str] = []
        self._handed: list[tuple[dict[str, Handed], Any]] = []

    def given(self, programs: Mapping[str, Any]) -> None:
        """The user's own programs, before any fix."""
        graphs = {
            name: mirror_of(program, "export", name)
            for name, program in programs.items()
            if isinstance(program, ExportedProgram)
        }
        found: dict[str, list[Study | None]] = {}
        for name, graph in reversed(graphs.items()):
            found[name] = self._converted_as(graph, list(chain(*found.values())))
        self.session.studies = {name: study for name in graphs for study in found[name] if study}
        others = [graphs[name] for name, studies in found.items() if not studies]
        if graphs and (len(others) == len(graphs) or any(map(is_quantized, others))):
            self._start_anew("given program")
        sources = {
            name: study.original.source_buffers for name, study in self.session.studies.items()
        }
        self.shared = shared_buffers(graphs, sources)

    def _converted_as(self, graph: Mirror, taken: list[Study | None]) -> list[Study | None]:
        """The study of the model that was quantized here, if this is that model. Of twins, the latest."""
        if not (references := self.references[::-1]):
            return []
        own = Handed(graph.origin, "export")
        references.sort(
            key=lambda pair: (pair[0].nearness(own), pair[1] not in taken), reverse=True
        )
        same = (study for handed, study in references if handed.is_same(own))
        alike = (study for handed, study in references if handed.is_alike(own, self.session.inputs))
        return list(islice(chain(same, alike), 1))

    def _start_anew(self, start: str) -> None:
        """Nothing that was found of earlier programs holds for this one."""
        report, self.session.studies = self.session.report, {}
        report.start_at(start)
        if self.references:
            report.accuracy = None
            report.unchecked["accuracy"] = ANOTHER_MODEL

    def handing_out(self, programs: Mapping[str, Any]) -> None:
        """Edge programs that the script gets, and may change before its next call."""
        session = self.session
        known = self.session.studies, self.shared, dict(session.layouts), dict(session.sources)
        self._handed.append(({n: Handed(p, "edge") for n, p in programs.items()}, known))

    def taking_back(self, programs: Mapping[str, Any]) -> None:
        session, own = self.session, {n: Handed(p, "edge") for n, p in programs.items()}
        earlier = [entry for entry in self._handed[::-1] if entry[0].keys() >= own.keys()]
        same = (k for given, k in earlier if all(given[n].is_same(own[n]) for n in own))
        alike = (k for given, k in earlier[:1] if all(given[n].is_alike(own[n], session.inputs) for n in own))  # fmt: skip
        if known := next(chain(same, alike), None):
            self.session.studies, self.shared, layouts, sources = known
            session.layouts |= layouts
            session.sources |= sources
        elif self._handed or self.references:
            self._start_anew("given edge program")
            require_measured_goal(session, ANOTHER_MODEL)

    def exported(self, programs: Mapping[str, Any]) -> None:
        self._exported = {
            name: mirror_of(program, "export", name)
            for name, program in programs.items()
            if isinstance(program, ExportedProgram)
        }
        if any(map(is_quantized, self._exported.values())):
            reason = ANOTHER_MODEL if self.references else NO_FLOAT_MODEL
            require_measured_goal(self.session, reason)

    def converted(self, programs: Mapping[str, Any]) -> None:
        """The first edge programs that are seen after `exported`."""
        exported, self._exported = self._exported, {}
        for name in exported.keys() & programs.keys():
            link = Link("edge", "edge", exported[name], self._same_as(exported[name]))
            settle(self.session, link, mirror_of(programs[name], "edge", name))

    def transformed(self, before: Any, after: Any, redo: Callable[[], Any]) -> Any:
        for name, program in before._edge_programs.items():
            earlier = mirror_of(program, "edge", name)

            def require_alike(manager: Any, earlier: Mirror = earlier) -> None:
                self._same_as(earlier)(_method(manager, earlier.name))

            after = settle(self.session, Link("edge", "edge", earlier, require_alike, redo), after)
        return after

    def delegated(self, before: Mapping[str, Mirror], after: Any, redo: Callable[[], Any]) -> Any:
        """`after` is a manager or one program."""
        for earlier in before.values():
            after = _Delegation(self, earlier).settled(after, redo)
        if (
            "tosa" in self.session.report.links
            and self.session.report.links["tosa"].outcome == "agrees"
        ):
            self.session.ledger.revise(Event.AGREED)
        return after

    def shipped(self, before: Mapping[str, Any], manager: Any) -> None:
        report = self.session.report
        report._unfinished = max((report._unfinished or 0) - 1, 0)
        with tempfile.TemporaryDirectory() as folder:
            if manager._tensor_data:
                manager.write_tensor_data_to_file(folder)
            file = PteFile(bytes(manager.buffer), Path(folder))
            host = Host(torch_kernel, self.session.settings.kernels or ())
            edges = {name: mirror_of(program, "edge", name) for name, program in before.items()}
            methods = {n: Shipped(edge, file, self._by_blob, host) for n, edge in edges.items()}
            for edge, method in zip(edges.values(), methods.values()):

                def require_alike(shipped: Shipped) -> bool | None:
                    coverage = covering(shipped.edge, self.session.inputs)
                    proved = shipped.require_alike(coverage.calls)
                    coverage.require_whole()
                    return proved

                settle(self.session, Link("pte", "runtime", edge, require_alike), method)
                proved = (report.proved or Proved(0, 0)) + method.proved()
                is_tested = report.verdict != "differs" and report.links["pte"].outcome == "agrees"
                report.proved = proved if is_tested else replace(proved, tested=())
            if self.shared and report.verdict != "differs":
                link = Link("pte", "runtime", edge, self._require_alike_in_order)
                settle(self.session, link, methods)
            if report.links["pte"].outcome != "differs":
                self._measure(edges, lambda: Program(file, host, DIRTY_RAM))

    def _require_alike_in_order(self, methods: Mapping[str, Shipped]) -> None:
        """Methods take turns as in calibration, with inputs that suit the programs as they are now."""
        order = [name for name, *_ in calls_in_order(self.session.studies) if name in methods]
        turns = [name for name, run in groupby(order) for _ in islice(run, 2)][: 4 * len(methods)]
        turns += [name for name in methods if name not in turns] * 2
        calls = {name: cycle(self.session.inputs.calls(m.edge)) for name, m in methods.items()}
        require_alike_in_order(methods, [(n, next(calls[n])) for n in turns], self.shared)

    def _measure(self, edges: Mapping[str, Mirror], load: Callable[[], Program]) -> None:
        session, studies = (
            self.session,
            {n: s for n, s in self.session.studies.items() if n in edges},
        )
        if not studies:
            return
        ports = session.interfaces({name: edge.origin for name, edge in edges.items()})
        try:
            tally = Shipping(studies, edges, self.shared, ports, load, session.progress).tally()
        except (Declined, GraphlintError, NotModelled) as limit:
            session.report.unchecked["the .pte's accuracy"] = str(limit)
            qualities = [s.quality and replace(s.quality, method=n) for n, s in studies.items()]
        else:
            session.note_timeline(tally)
            unseen = ((n, s.quality_of_decisions) for n, s in studies.items())
            qualities = [tally.quality and replace(tally.quality, shipped=True)]
            qualities += [own and replace(own, method=name) for name, own in unseen]
        if not (quality := min(filter(None, qualities), key=lambda q: q.sqnr, default=None)):
            return
        study, session.report.accuracy = studies[quality.method], quality
        # On its own, a method that shares state is measured on the float model's.
        unlowered = study.quality if quality.shipped and not self.shared else None
        services = Measurer(lambda _: study), ShippedQuality(quality, unlowered)
        _quote_the_file(session.report.findings, quality)
        graph = replace(study.mirror, name=quality.method)
        session.examine(graph, session.context(*services, event=Event.SHIPPED), again=True)

    def _same_as(self, earlier: Mirror) -> Callable[[Mirror], None]:
        def require_alike(later: Mirror) -> None:
            interfaces.require_alike(earlier, later, self.session.inputs)
            covering(earlier, self.session.inputs).require_whole()

        return require_alike

    def lowering_of(self, module: Any, method: str) -> Lowered | None:
        """Vela's bytes may have been changed since, so a delegate is known by its source."""
        handles = _handles(mirror_of(module.original_module))
        alike = [lowered for lowered in self.lowerings if _handles(lowered.source) == handles]
        lowered = max(alike, key=lambda lowered: lowered.source.name == method, default=None)
        if lowered:
            self._by_blob[bytes(module.processed_bytes)] = lowered
        return lowered


class _Delegation:
    """One method's partitioning: the cut itself, and then each delegate on the inputs that it got."""

    def __init__(self, links: LoweringLinks, earlier: Mirror) -> None:
        self.links, self.earlier = links, earlier
        self.ran: tuple[Any, Sources] | None = None
        self.wrong: tuple[Lowered, list[Call]] | None = None
        self.backend_id = ""

    def settled(self, result: Any, redo: Callable[[], Any]) -> Any:
        session = self.links.session
        settle(session, Link("edge", "partition", self.earlier, self.sources), result)
        if session.settings.fix and self._runnable(result):
            # The `.pte` would show the same, but too late to partition again.
            link = Link(
                "pte", "partition", self.earlier, self.run_alike, redo, suspects=self.suspects
            )
            result = settle(session, link, result)
        if not self._new_delegates(result):
            return result
        link = Link("tosa", "tosa", self.earlier, self.require_alike, redo, self.narrowed)
        return settle(session, link, result)

    def sources(self, result: Any) -> Sources:
        if self.ran is None or self.ran[0] is not result:
            later = _method(result, self.earlier.name)
            self.ran = (
                result,
                interfaces.require_alike(self.earlier, later, self.links.session.inputs).sources,
            )
        return self.ran[1]

    def _runnable(self, result: Any) -> list[Any]:
        modules = _delegates(_method(result, self.earlier.name))
        return [module for module in modules if for_delegate(module.backend_id).can_run]

    def run_alike(self, result: Any) -> None:
        calls = self.sources(result).calls
        for module in self._runnable(result):
            self.backend_id, source = (
                module.backend_id,
                mirror_of(module.original_module, "delegate"),
            )
            Opened(module, source).require_alike(calls.get(module, ()))

    def suspects(self, mismatch: Mismatch) -> list[str]:
        return [delegation_of(node.op, self.backend_id) for node in mismatch.nodes]

    def _new_delegates(self, result: Any) -> list[Any]:
        """Those of other back ends are compared in the `.pte`."""
        known = {bytes(module.processed_bytes) for module in _delegates(self.earlier)}
        modules = _delegates(_method(result, self.earlier.name))
        through_tosa = (m for m in modules if for_delegate(m.backend_id).lowers_to_tosa)
        return [module for module in through_tosa if bytes(module.processed_bytes) not in known]

    def require_alike(self, result: Any) -> bool:
        modules = self._new_delegates(result)
        lowerings = [self.links.lowering_of(module, self.earlier.name) for module in modules]
        try:
            calls = self.sources(result).calls
        except Differs as differs:
            raise Declined("the partitioned program is wrong already") from differs
        limit, is_proved = None, True
        for module, lowered in zip(modules, lowerings):
            try:
                if lowered is None:
                    raise Declined("a delegate was compiled outside the guard")
                # No call may have taken the branch that a delegate is in.
                given = calls.get(module) or self.links.session.inputs.calls(lowered.source)
                # A delegate has no state, so the many calls that wrap the method's show it nothing new.
                usual = len(self.links.session.inputs.calls(self.earlier))
                given = given[:usual] if mutated_buffers(self.earlier) else given
                self.wrong = lowered, given
                is_proved &= lowered.require_alike(given)
            except Declined as reason:
                limit = reason
        if limit:
            raise limit
        return is_proved

    def narrowed(self, mismatch: Mismatch) -> Link[Lowered]:
        assert self.wrong
        return self.wrong[0].narrowed(mismatch, self.wrong[1])


def _quote_the_file(findings: Sequence[Finding], quality: Quality) -> None:
    """Fixes were measured in torch. What counts is the file."""
    measured = [f for f in findings if f.fixed and " before, " in f.notes.get("measured", "")]
    for finding in measured if quality.shipped else ():
        before = finding.notes["measured"].partition(" before, ")[0]
        finding.notes["measured"] = (
            f"{before} before, in torch; {quality} in the .pte, with all fixes"
        )


def _method(result: Any, name: str) -> Mirror:
    return mirror_of(getattr(result, "_edge_programs", {name: result})[name], "edge", name)


def _delegates(mirror: Mirror) -> list[Any]:
    return delegates_in(mirror.origin)


def _handles(mirror: Mirror) -> list[Any]:
    return [(node.target, node.type, node.marks.handle) for node in mirror.nodes]
