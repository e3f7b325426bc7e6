"""What all lowerings under one guard have in common: settings, the report, and caches."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from ...analysis.scoring import TestSet
from ...backend import for_target
from ...engine.ledger import Ledger
from ...findings import Finding
from ...firmware.image import require_tools
from ...native.memory import release_memory
from ...native.worker import cores, shared_worker
from ...reports.report import LintError, Report
from ...rules.services import LoweredForCore
from ...settings import Settings
from ...vela.oracle import Oracle
from ..accuracy.study import Study
from ..fx.inputs import Inputs
from ..verify.delegates import Lowered
from ..verify.rewrites import Rewrites

_RELEASE_SECONDS = 0.5


class Session:
    """With `keep_going`, an error does not stop the lowering, so that later stages are checked too."""

    def __init__(
        self, settings: Settings, report: Report, keep_going: bool = False,
        progress: Callable[[str], None] = lambda _: None,
        tolerated: Callable[[Finding], bool] = lambda _: False,
    ) -> None:  # fmt: skip
        self.settings, self.report = settings, report
        self.keep_going, self.status, self.tolerated = keep_going, progress, tolerated
        self._released = time.monotonic()
        self.worker = shared_worker()
        self.worker.jobs = cores(settings.jobs)
        self.rewrites, self.inputs = Rewrites(self.worker), Inputs(settings.verify)
        #: What each Arm delegate was compiled from, by its bytes.
        self.delegates: dict[bytes, Lowered] = {}
        self.test: TestSet | None = None
        #: Set by `lower`: its partitioners. By its study, each model that was lowered with them on the side.
        self.partitioners: Callable[[], list[Any]] | None = None
        self.finished: dict[Study, tuple[Ledger, bytes]] = {}
        self.is_aside = False
        if settings.firmware and settings.target and not for_target(settings.target).is_emulated:
            require_tools()
        self.core: LoweredForCore | None = None
        #: What the report held at the start, and what belongs to no step.
        self.general = Ledger.total([Ledger(report)])
        self._lowerings: list[Sequence[Ledger]] = []
        self._oracles: dict[tuple[str, ...], Oracle] = {}

    def aside(self, settings: Settings) -> Session:
        """For a trial, which has a report of its own, and leaves Vela's answers to this session."""
        own = Session(settings, Report(), keep_going=True, progress=self.status)
        own.is_aside = True
        vars(own)["_oracles"], own.inputs.given = self._oracles, list(self.inputs.given)
        return own

    def progress(self, step: str) -> None:
        """What the last step has freed goes back to the system, before Vela's processes ask for theirs."""
        if time.monotonic() - self._released > _RELEASE_SECONDS:
            release_memory()
            self._released = time.monotonic()
        self.status(step)

    def oracle(self, flags: Sequence[str] | None) -> Oracle | None:
        if not flags:
            return None
        self.worker.start()
        if tuple(flags) not in self._oracles:
            self._oracles[tuple(flags)] = Oracle(flags, self.worker, not self.settings.no_cache)
        return self._oracles[tuple(flags)]

    def publish(self, ledgers: Sequence[Ledger] = (), instead_of: Sequence[Ledger] = ()) -> None:
        """Fill the user's report from the ledgers of all lowerings, with one of them gone further."""
        self._lowerings = [*(own for own in self._lowerings if own != instead_of), ledgers]
        report, total = self.report, self.total().report
        report.findings[:] = total.findings
        # Commands add remarks of their own meanwhile.
        report.remarks += [remark for remark in total.remarks if remark not in report.remarks]
        report.scores = total.scores or report.scores
        own = "findings", "remarks", "scores", "written", "build"
        vars(report).update({key: value for key, value in vars(total).items() if key not in own})

    def total(self) -> Ledger:
        return Ledger.total(chain([self.general], *self._lowerings))

    def must_stop(self, errors: Iterable[Finding]) -> bool:
        return not self.keep_going and not all(map(self.tolerated, errors))

    def stop_at_errors(self) -> None:
        if self.must_stop(self.report.errors):
            raise LintError(self.report)
