"""A report that fills stage by stage, and tells each fault once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..findings import SEVERITIES, Finding, Results
from ..ir.mirror import STAGES
from ..rules import Event, all_rules


class Ledger:
    def __init__(self, report: Results) -> None:
        self.report = report
        self._told: dict[Any, Finding] = {}

    def checked(self, stage: str, left_out: Mapping[str, str]) -> None:
        self.report.unchecked |= left_out
        self.report.stages[:] = [s for s in STAGES if s == stage or s in self.report.stages]

    def record(self, findings: Iterable[Finding], again: bool = False) -> None:
        """`again` says that the same graph may have been examined before, as by another partitioner."""
        fresh: dict[Any, Finding] = {}
        for finding in findings:
            finding.path = self.report.path
            earlier = self._told.get(key := _key(finding))
            came_back = earlier is not None and earlier.fixed and not finding.fixed
            if earlier is None or (came_back and finding.stage != "partition"):
                self.report.findings.append(finding)
                fresh[key] = finding
            elif not again and _is_alike(finding, earlier):
                _absorb(earlier, finding)
            elif (
                came_back
                or _supersedes(finding, earlier)
                or (again and finding.fixed > earlier.fixed)
            ):
                finding.introduced_by = finding.introduced_by or earlier.introduced_by
                self.report.findings[:] = [
                    finding if f is earlier else f for f in self.report.findings
                ]
                fresh[key] = finding
        self._told |= fresh
        outdone = {(name, *key[1:3]) for key in fresh for name in _yielding_to(key[0])}
        if any(key[:3] in outdone for key in self._told):
            self.withdraw(
                lambda f: _key(f)[:3] in outdone and f.severity == "warning" and not f.fixed
            )

    def snapshot(self) -> Callable[[], None]:
        """Gives a function that puts the report back as it is now."""
        state, told = copy.deepcopy((vars(self.report), self._told))

        def restore() -> None:
            fields, self._told = copy.deepcopy((state, told))
            vars(self.report).update(fields)

        return restore

    def revise(self, event: Event) -> None:
        """Withdraw the warnings of the rules that are about to know better."""
        revised = {name for name, rule in all_rules().items() if event in rule.revised_at}
        self.withdraw(lambda f: f.rule in revised and f.severity == "warning" and not f.fixed)

    def withdraw(self, outdated: Callable[[Finding], bool]) -> None:
        self.report.findings[:] = [f for f in self.report.findings if not outdated(f)]
        self._told = {key: f for key, f in self._told.items() if not outdated(f)}


def _yielding_to(rule: str) -> list[str]:
    return [name for name, other in all_rules().items() if rule in other.yields_to]


def _key(finding: Finding) -> Any:
    source = finding.source
    place = (source.file, source.line) if source and source.file else finding.message
    return finding.rule, finding.method.partition("/")[0], place, finding._topic


def _is_alike(later: Finding, earlier: Finding) -> bool:
    return all(
        getattr(later, key) == getattr(earlier, key) for key in ("stage", "severity", "fixed")
    )


def _supersedes(later: Finding, earlier: Finding) -> bool:
    graver = SEVERITIES.index(later.severity) < SEVERITIES.index(earlier.severity)
    # A fix in one delegate says nothing of the same line in another.
    return graver or (later.fixed and not earlier.fixed and later.stage != earlier.stage)


def _absorb(earlier: Finding, later: Finding) -> None:
    """The same line, met again in another delegate."""
    earlier.count += later.count
    earlier.nodes += [name for name in later.nodes if name not in earlier.nodes]
    earlier._sites += later._sites
    if earlier.cycles is not None and later.cycles is not None:
        earlier.cycles += later.cycles
