"""What a step has found. The report of a lowering is the sum of its steps' ledgers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count, groupby
from typing import Any

from ..findings import SEVERITIES, Finding, Results
from ..ir.mirror import STAGES
from ..rules import Event, all_rules
from .figures import add_figures

_SERIALS = count()


class Ledger:
    """Fills `report`, and keeps one finding for each fault."""

    def __init__(self, report: Results | None = None) -> None:
        self.report, self.serial = report or Results(), next(_SERIALS)
        #: 1 for the step that begins a lowering, and -1 for the one that writes its `.pte`.
        self.opened = 0
        self._by_key: dict[Any, Finding] = {}
        self._recorded_again: dict[int, bool] = {}
        self._withdrawals: list[Callable[[Finding], bool]] = []

    @staticmethod
    def total(ledgers: Iterable[Ledger]) -> Ledger:
        """The ledgers themselves stay as they are, so that any of them can be left out next time."""
        whole = Ledger()
        for ledger in sorted(set(ledgers), key=lambda ledger: ledger.serial):
            whole._add(ledger)
        return whole

    def _add(self, later: Ledger) -> None:
        report, own = self.report, later.report
        report.path = report.path or own.path
        for is_outdated in later._withdrawals:
            self.withdraw(is_outdated)
        for again, findings in groupby(own.findings, lambda f: later._recorded_again.get(id(f))):
            self.record((replace(f, notes=dict(f.notes)) for f in findings), again is not False)
        for stage in own.stages:
            self.checked(stage, {})
        if later.opened or own._unfinished is not None:
            change = later.opened + (own._unfinished or 0)
            report._unfinished = max((report._unfinished or 0) + change, 0)
        add_figures(report, own)

    def checked(self, stage: str, left_out: Mapping[str, str]) -> None:
        self.report.unchecked |= left_out
        self.report.stages[:] = [s for s in STAGES if s == stage or s in self.report.stages]

    def record(self, findings: Iterable[Finding], again: bool = False) -> None:
        """`again` says that the same graph may have been examined before, as by another partitioner."""
        fresh: dict[Any, Finding] = {}
        for finding in findings:
            finding.path, self._recorded_again[id(finding)] = self.report.path, again
            earlier = self._by_key.get(key := key_of(finding))
            is_settled = earlier is not None and earlier._provisional is None
            came_back = earlier is not None and is_settled and earlier.fixed and not finding.fixed
            if earlier is None or (came_back and finding.stage != "partition"):
                self.report.findings.append(finding)
                fresh[key] = finding
            elif is_settled and not again and _is_alike(finding, earlier):
                _absorb(earlier, finding)
            elif not is_settled or came_back or _supersedes(finding, earlier, again):
                finding.introduced_by = finding.introduced_by or earlier.introduced_by
                finding.notes = {**finding.notes, **(earlier._provisional or {}), **finding.notes}
                self.report.findings[:] = [
                    finding if f is earlier else f for f in self.report.findings
                ]
                fresh[key] = finding
        self._by_key |= fresh
        outdone = {(name, *key[1:3]) for key in fresh for name in _yielding_to(key[0])}
        if any(key[:3] in outdone for key in self._by_key):
            self.withdraw(
                lambda f: key_of(f)[:3] in outdone and f.severity == "warning" and not f.fixed
            )

    def revise(self, event: Event) -> None:
        """Withdraw the warnings of the rules that are about to know better."""
        revised = {name for name, rule in all_rules().items() if event in rule.revised_at}
        self.withdraw(lambda f: f.rule in revised and f.severity == "warning" and not f.fixed)

    def withdraw(self, is_outdated: Callable[[Finding], bool]) -> None:
        """This also holds for the findings of earlier steps."""
        self._withdrawals.append(is_outdated)
        self.report.findings[:] = [f for f in self.report.findings if not is_outdated(f)]
        self._by_key = {key: f for key, f in self._by_key.items() if not is_outdated(f)}


def key_of(finding: Finding) -> Any:
    """Equal for two findings of one fault."""
    source = finding.source
    place = (source.file, source.line) if source and source.file else finding.message
    return finding.rule, finding.method.partition("/")[0], place, finding._topic


def _yielding_to(rule: str) -> list[str]:
    return [name for name, other in all_rules().items() if rule in other.yields_to]


def _is_alike(later: Finding, earlier: Finding) -> bool:
    return all(
        getattr(later, key) == getattr(earlier, key) for key in ("stage", "severity", "fixed")
    )


def _supersedes(later: Finding, earlier: Finding, again: bool) -> bool:
    is_graver = SEVERITIES.index(later.severity) < SEVERITIES.index(earlier.severity)
    # A fix in one delegate says nothing of the same line in another.
    return is_graver or (later.fixed > earlier.fixed and (again or later.stage != earlier.stage))


def _absorb(earlier: Finding, later: Finding) -> None:
    """The same line, met again in another delegate."""
    earlier.count += later.count
    earlier.nodes = list(dict.fromkeys(earlier.nodes + later.nodes))
    earlier._sites = earlier._sites + later._sites
    if earlier.cycles is not None and later.cycles is not None:
        earlier.cycles += later.cycles
