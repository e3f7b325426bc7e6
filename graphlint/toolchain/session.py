"""The state of one guarded lowering, and the steps that its hooks share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..analysis.surroundings import Surroundings
from ..analysis.tally import Tally
from ..engine.blame import blame_by_rule, needs_vela
from ..engine.examine import Outcome, examine
from ..engine.ledger import Ledger
from ..engine.prove import Proof, Prover
from ..findings import Finding
from ..formats.interface_record import Interface
from ..ir.mirror import Mirror
from ..native.worker import cores, shared_worker
from ..reports.report import LintError, Report
from ..rules import Context
from ..rules.services import LoweredForCore, Passes, Withheld
from ..settings import Settings
from ..vela.oracle import Oracle
from .accuracy.study import Study
from .fx import proof
from .fx.inputs import Inputs
from .fx.reader import mirror_of
from .interface import Layouts, interface_of
from .passes import PassWatcher
from .rewrites import Rewrites


class Session:
    """With `keep_going`, an error does not stop the lowering, so that later stages are checked too."""

    def __init__(
        self, settings: Settings, report: Report, keep_going: bool = False,
        progress: Callable[[str], None] = lambda _: None,
        tolerated: Callable[[Finding], bool] = lambda _: False,
    ) -> None:  # fmt: skip
        self.settings, self.report = settings, report
        self.keep_going, self.progress, self.tolerated = keep_going, progress, tolerated
        self.ledger = Ledger(report)
        self.watcher = PassWatcher()
        self.worker = shared_worker()
        self.worker.jobs = cores(settings.jobs)
        self.rewrites = Rewrites(self.worker)
        #: The stage that the toolchain is working towards, for a crash to be filed under.
        self.stage = "export"
        #: Each partitioned module's method, by the module's `id`.
        self.methods: dict[int, str] = {}
        #: Why the partitioner left a node out, by the node's name.
        self.rejections: dict[str, str] = {}

        #: The methods that are lowered for Ethos-U.
        self.npu_methods: set[str] = set()
        #: What each method needs beside its delegates.
        self.surroundings: dict[str, Surroundings] = {}
        #: The programs on their way to Ethos-U, which may explain a later crash.
        self.exports: list[Mirror] = []
        self.inputs = Inputs(settings.verify)
        #: The accuracy of each method that is being lowered, where it is measured.
        self.studies: dict[str, Study] = {}
        self.layouts: dict[str, Layouts] = {}
        #: Each method as the user exported it.
        self.sources: dict[str, Mirror] = {}
        #: Whether the `.pte` gets a record of its interface even if no fix has changed that.
        self.records_interface = False
        self.core: LoweredForCore | None = None
        self.withheld: dict[str, str] = {}
        #: Every warning that was fixed in an fx graph, even where the report has told it before.
        self.optional_fixes: list[Finding] = []
        self._oracles: dict[tuple[str, ...], Oracle] = {}

    def oracle(self, flags: Sequence[str] | None) -> Oracle | None:
        if not flags:
            return None
        self.worker.start()
        if tuple(flags) not in self._oracles:
            self._oracles[tuple(flags)] = Oracle(flags, self.worker, not self.settings.no_cache)
        return self._oracles[tuple(flags)]

    def context(self, *services: object, **facts: Any) -> Context:
        return Context(self.settings, lowering=True, **facts).having(
            *services, Withheld(self.withheld)
        )

    def examine(
        self, mirror: Mirror, context: Context, prover: Prover | None = None, costs: bool = True,
        again: bool = False,
    ) -> Outcome:  # fmt: skip
        """Check and fix a graph, and stop at an error that is left."""
        outcome = examine(mirror, context, prover, costs, self.progress)
        self.ledger.checked(mirror.stage, context.unchecked)
        suspects = [f for f in outcome.findings if f.severity == "error" or f.stage != "tosa"]
        passes = context.ask(Passes)
        for finding in suspects:
            if passes and context.before and not needs_vela(finding, mirror, context):
                blame_by_rule(finding, context.before, passes.steps(), context)
        self.ledger.record(outcome.findings, again)
        if mirror.dialect != "tosa":
            self.optional_fixes += [
                f for f in outcome.findings if f.fixed and f.severity != "error"
            ]
        self.stop_at_errors()
        return outcome

    def examine_program(
        self, program: Any, stage: str, name: str, costs: bool, *services: object, **facts: Any
    ) -> Any:
        """The program itself if it is clean or only checked, and otherwise a fixed copy."""
        mirror = mirror_of(program, stage, name)
        if stage == "export":
            self.layouts[name], self.sources[name] = Layouts({}, {}), mirror
        mirror = self.examine(
            mirror, self.context(*services, **facts), self.prover(name), costs, True
        ).mirror
        if stage == "export" and name in self.npu_methods:
            self.exports.append(mirror)
        return mirror.origin

    def prover(self, method: str) -> Prover:
        """Proves an edit of an fx graph, and keeps up with what it does to the calling convention."""

        def prove(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            proven = proof.prove(old, edited, unsafe)
            self.layouts[method] = self.layouts.get(method, Layouts({}, {})).after(edited)
            self.inputs.convert(old, edited)
            return proven

        return prove

    def interfaces(self, programs: Mapping[str, Any]) -> dict[str, Interface]:
        """Those of edge programs."""
        unchanged = Layouts({}, {})
        return {
            name: interface_of(
                mirror_of(program, "edge"),
                self.layouts.get(name, unchanged),
                self.sources.get(name),
            )
            for name, program in programs.items()
        }

    def prove_tosa(self, old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
        self.rewrites.require_equal(old, edited, next(iter(self._oracles.values()), None))
        return Proof(edited)

    def note_accuracy(self, study: Study) -> None:
        self.report.accuracy = study.quality
        if self.settings.drawings:
            self.report._drawings["accuracy"] = study.profile()
            self.note_timeline(study.tally)

    def note_timeline(self, tally: Tally) -> None:
        if self.settings.drawings and tally.is_sequence and (quality := tally.quality):
            self.report._drawings["accuracy in time"] = tally.timeline(quality)

    def stop_at_errors(self) -> None:
        if not self.keep_going and not all(map(self.tolerated, self.report.errors)):
            raise LintError(self.report)

    @contextmanager
    def postponing_errors(self) -> Iterator[None]:
        keep_going, self.keep_going = self.keep_going, True
        try:
            yield
        finally:
            self.keep_going = keep_going
