"""What a team has accepted, held against a report, so that only new findings and worse figures fail."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from .. import atomic
from ..engine.examine import examine
from ..figures import MEASURES, Figures
from ..findings import Finding
from ..ir.mirror import STAGES, Mirror, Node
from ..reports.plain import counted
from ..reports.report import Report
from ..rules import Context, Event, all_rules
from ..rules.services import Accepted
from ..settings import Settings
from . import baseline_file
from .baseline_file import BUILDS, MODELS, Entry, Key, Name

#: A build that has no entry yet is held to these figures of its unfixed model.
_OF_THE_UNFIXED = "cycles", "sram", "npu_sram"
_NOT_IN_BYTES = {"sqnr", "top1", "metric", "proved", "source_macs"}


def _keys(finding: Finding) -> Counter[Key]:
    sites = finding._sites or [("", finding.operator)]
    return Counter((finding.rule, module, operator, finding.severity) for module, operator in sites)


def _all_keys(report: Report) -> Counter[Key]:
    return Counter(key for finding in _unfixed(report) for key in _keys(finding).elements())


def covers(counts: Counter[Key], finding: Finding) -> bool:
    return all(count <= counts[key] for key, count in _keys(finding).items())


class Baseline:
    """A file has one entry as it is, and one for each file that is built from it."""

    def __init__(self, path: Path, may_be_missing: bool = False) -> None:
        self.path = Path(os.path.relpath(path))
        self.entries = baseline_file.read(self.path, may_be_missing)
        #: The entries that this run has changed. Another run may be changing others.
        self._changed: set[Name] = set()

    def _relative(self, path: str | None) -> str:
        return Path(os.path.relpath(path or ".", self.path.parent)).as_posix()

    def _name(self, report: Report) -> Name:
        return (BUILDS, self._relative(report.build)) if report.build else (MODELS, self._relative(report.path))  # fmt: skip

    def _stand_in(self, report: Report, settings: Settings) -> Name | None:
        """For a build with no entry, that of the same source and target under another output."""
        wanted = self._relative(report.path), settings.target
        alike = (name for name, own in self.entries.items() if (own.source, own.target) == wanted)
        return (
            next(alike, None) if report.build and self._name(report) not in self.entries else None
        )

    def _entry(self, report: Report, settings: Settings) -> Entry:
        if own := self.entries.get(self._stand_in(report, settings) or self._name(report)):
            return own
        path = self._relative(report.path)
        if not report.build:
            return _of_the_output(self.entries.get((BUILDS, path), Entry()), report)
        source = self.entries.get((MODELS, path), Entry())
        return replace(source, figures=_only(source.figures, _OF_THE_UNFIXED, False))

    def accepted_errors(self, report: Report, settings: Settings) -> Counter[Key]:
        """Those that do not stop a lowering."""
        counts = self._entry(report, settings).counts
        return Counter({key: count for key, count in sorted(counts.items()) if key[3] == "error"})

    def apply(self, report: Report, settings: Settings) -> None:
        """Drop the known findings from a report, and add what the baseline has to say."""
        entry = self._entry(report, settings)
        if report.build and (own := self.entries.get(self._name(report))):
            # The source may have a new name, and the entry must not go with the old one.
            own.source = self._relative(report.path)
        if stale := self._stale(entry, report, settings):
            listed = ", ".join(
                f"{rule} ({module or 'top level'}, {operator})"
                for rule, module, operator, _ in stale
            )
            report.remarks.append(
                f"stale in the baseline (--prune-baseline removes them): {listed}"
            )
        allowance, new = Counter(entry.counts), []
        for finding in report.findings:
            if finding.fixed or not covers(allowance, finding):
                new.append(finding)
            else:
                allowance.subtract(_keys(finding))
        if _has_stopped(report) and not any(f.severity == "error" and not f.fixed for f in new):
            # An error that leaves no file cannot be accepted.
            new += report.errors
        report.known, report.accepted = len(report.findings) - len(new), entry.figures
        if report.figures:
            new = _with_regressions(new, report, settings)
            report.remarks += _lacking(entry.figures, report.figures)
        report.findings[:] = new

    def _stale(self, entry: Entry, report: Report, settings: Settings) -> Counter[Key]:
        """An entry is stale only if it is this run's own, and this run would have seen it."""
        if entry is not self.entries.get(self._name(report)):
            return Counter()
        stale = entry.counts - _all_keys(report)
        return Counter(
            {k: n for k, n in stale.items() if _was_looked_for(k, entry, report, settings)}
        )

    def update(self, report: Report, settings: Settings) -> None:
        if _has_stopped(report):
            return
        self._changed.add(name := self._name(report))
        entry = self.entries.setdefault(name, Entry())
        if report.build:
            entry.source, entry.target = self._relative(report.path), settings.target
        entry.counts = (entry.counts - self._stale(entry, report, settings)) | _all_keys(report)
        entry.stages |= {
            key: finding.stage for finding in _unfixed(report) for key in _keys(finding)
        }
        if report.figures and report.figures.numbers:
            entry.figures = report.figures

    def forget_the_unbuilt(self, report: Report, outputs: Iterable[Path]) -> None:
        """A configured model is built only into these outputs, and is otherwise only read."""
        if _has_stopped(report):
            return
        name = MODELS, self._relative(report.path)
        built = {*(self._relative(str(output)) for output in outputs), self._name(report)[1]}
        for old in [n for n, own in self.entries.items() if own.source == name[1] and n[1] not in built]:  # fmt: skip
            self._changed.add(old)
            self.entries[old] = Entry()
        if entry := self.entries.get(name):
            self._changed.add(name)
            read = {key: n for key, n in entry.counts.items() if entry.stages[key] == STAGES[0]}
            entry.counts, entry.figures = Counter(read), None

    def prune(self, report: Report, settings: Settings) -> None:
        if entry := self.entries.get(name := self._name(report)):
            self._changed.add(name)
            entry.counts -= self._stale(entry, report, settings)

    def vanished(self) -> list[str]:
        return list(dict.fromkeys(filter(self._is_gone, map(self._file_of, self.entries))))

    def _file_of(self, name: Name) -> str:
        return self.entries[name].source or name[1]

    def _is_gone(self, file: str) -> bool:
        return not (self.path.parent / file).exists()

    def save(self) -> str:
        """Write this run's changes into the file as it is by now. Gives a line for the user."""
        own = {name: entry for name, entry in self.entries.items() if name in self._changed}

        def merged() -> bytes:
            self.entries = baseline_file.read(self.path, may_be_missing=True) | own
            self.entries = {n: e for n, e in self.entries.items() if not self._is_gone(self._file_of(n))}  # fmt: skip
            return baseline_file.as_bytes(self.entries)

        atomic.update(self.path, merged)
        findings = sum(len(entry.counts) for entry in self.entries.values())
        measured = sum(entry.figures is not None for entry in self.entries.values())
        figures = f" and the figures of {counted(measured, 'file')}" * bool(measured)
        return f"Wrote {self.path}, with {counted(findings, 'finding')}{figures}."


def _only(figures: Figures | None, keys: Collection[str], has_interface: bool) -> Figures | None:
    numbers = (
        {key: value for key, value in figures.numbers.items() if key in keys} if figures else {}
    )
    if not (figures and numbers):
        return None
    return replace(figures, numbers=numbers) if has_interface else Figures(numbers)


def _of_the_output(build: Entry, report: Report) -> Entry:
    """A build's entry, for the file that it wrote. That has no modules, so findings go by their rules."""
    accepted = {(rule, severity) for rule, _, _, severity in build.counts}
    counts = Counter(
        {key: n for key, n in _all_keys(report).items() if (key[0], key[3]) in accepted}
    )
    return Entry(counts, figures=_only(build.figures, MEASURES.keys() - _NOT_IN_BYTES, True))


def _lacking(accepted: Figures | None, now: Figures) -> list[str]:
    if accepted and (accepted.interface is not None or now.interface is None):
        return []
    which = "only some" if accepted else "none"
    return [f"The baseline has {which} of its figures; --update-baseline records them."]


def _unfixed(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.fixed]


def _has_stopped(report: Report) -> bool:
    return bool(report.build) and not report.figures


def _was_looked_for(key: Key, entry: Entry, report: Report, settings: Settings) -> bool:
    stage = entry.stages[key]
    return settings.runs(key[0]) and (stage in report.stages or stage not in STAGES)


def _with_regressions(new: list[Finding], report: Report, settings: Settings) -> list[Finding]:
    """A regression takes the place of the new warnings that it names as its cause."""
    assert report.figures
    if not report.accepted:
        return new
    for rule in (own for own in all_rules().values() if Event.MEASURED in own.events):
        if not settings.runs(rule.name):
            report.unchecked["the baseline's figures"] = (
                f"`select` or `ignore` leaves out {rule.name}"
            )
    warnings = {f"finding {at}": f for at, f in enumerate(new) if f.severity == "warning" and not f.fixed}  # fmt: skip
    places = {f"layer {module}": source for module, source in report.figures.sources.items()}
    places |= {name: finding.source for name, finding in warnings.items() if finding.source}
    names = dict.fromkeys([*places, *warnings])
    graph = Mirror("runtime", "runtime", [Node(n, "input", "input", source=places.get(n)) for n in names], (), (), ())  # fmt: skip
    accepted = Accepted(report.build or report.path or "the model", report.accepted, report.figures, warnings)  # fmt: skip
    found = examine(graph, Context(settings, event=Event.MEASURED).having(accepted)).findings
    told = [
        warnings[name]
        for finding in found
        for name in finding.nodes
        if name in warnings and finding.rule in all_rules()[warnings[name].rule].yields_to
    ]
    left = [finding for finding in new if not any(finding is own for own in told)]
    return left + [replace(finding, path=report.path, nodes=[]) for finding in found]
