"""The baseline file: findings and figures that a team has accepted, so that only new ones fail."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import atomic
from ..engine.examine import examine
from ..errors import GraphlintError
from ..findings import Finding
from ..ir.mirror import STAGES, Mirror
from ..reports.report import Report
from ..rules import Context, Event
from ..rules.services import Figures
from ..settings import Settings
from ..text_files import read_text

VERSION = 1

_FIELDS = ("rule", "module", "operator", "severity", "stage")

#: Rule, module path, operator and severity. Node names and line numbers change with every export.
Key = tuple[str, str, str, str]


@dataclass
class _Model:
    counts: Counter[Key] = field(default_factory=Counter)
    stages: dict[Key, str] = field(default_factory=dict)
    figures: dict[str, int] = field(default_factory=dict)


def _keys(finding: Finding) -> Counter[Key]:
    sites = finding._sites or [("", finding.operator)]
    return Counter((finding.rule, module, operator, finding.severity) for module, operator in sites)


def _all_keys(report: Report) -> Counter[Key]:
    return Counter(key for finding in _unfixed(report) for key in _keys(finding).elements())


def _covers(counts: Counter[Key], finding: Finding) -> bool:
    return all(count <= counts[key] for key, count in _keys(finding).items())


class Baseline:
    def __init__(self, path: Path, may_be_missing: bool = False) -> None:
        self.path = path
        self.models: dict[str, _Model] = {}
        #: The models that this run has changed. Another run may be changing others.
        self._changed: set[str] = set()
        if may_be_missing and not path.exists():
            return
        try:
            self._load(json.loads(read_text(path)))
        except GraphlintError as error:
            hint = "" if path.exists() else "; create it with --update-baseline"
            raise GraphlintError(f"{path}: {error}{hint}") from error
        except KeyError as error:
            raise GraphlintError(f"{path}: not a graphlint baseline (no key {error})") from error
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise GraphlintError(f"{path}: not a graphlint baseline ({error})") from error

    def _load(self, document: Any) -> None:
        if document["version"] != VERSION:
            raise GraphlintError(
                f"version {document['version']!r} is not one that this graphlint reads ({VERSION})"
            )
        for name, stored in document["models"].items():
            model = self.models[name] = _Model(
                figures={k: int(stored[k]) for k in ("cycles", "sram") if k in stored}
            )
            for entry in stored["findings"]:
                rule, module, operator, severity, stage = (str(entry[key]) for key in _FIELDS)
                model.counts[rule, module, operator, severity] += int(entry["count"])
                model.stages[rule, module, operator, severity] = stage

    def _name(self, path: str | None) -> str:
        return Path(os.path.relpath(path or ".", self.path.parent)).as_posix()

    def accepts(self, finding: Finding) -> bool:
        return _covers(self.models.get(self._name(finding.path), _Model()).counts, finding)

    def apply(self, report: Report, settings: Settings) -> None:
        """Drop the known findings from a report, and add what the baseline has to say."""
        model = self.models.get(self._name(report.path), _Model())
        if stale := self._stale(model, report, settings):
            listed = ", ".join(
                f"{rule} ({module or 'top level'}, {operator})"
                for rule, module, operator, _ in stale
            )
            report.remarks.append(
                f"stale in the baseline (--prune-baseline removes them): {listed}"
            )
        allowance, new = Counter(model.counts), []
        for finding in report.findings:
            if finding.fixed or not _covers(allowance, finding):
                new.append(finding)
            else:
                allowance.subtract(_keys(finding))
        if hidden := len(report.findings) - len(new):
            report.remarks.append(f"{hidden} more known from the baseline.")
        report.findings[:] = new + _regressions(model, report, settings)

    def _stale(self, model: _Model, report: Report, settings: Settings) -> Counter[Key]:
        """An entry is stale only if this run would have seen it."""
        stale = model.counts - _all_keys(report)
        return Counter(
            {k: n for k, n in stale.items() if _was_looked_for(k, model, report, settings)}
        )

    def update(self, report: Report, settings: Settings) -> None:
        self.prune(report, settings)
        model = self.models.setdefault(self._name(report.path), _Model())
        model.counts |= _all_keys(report)
        model.stages |= {
            key: finding.stage for finding in _unfixed(report) for key in _keys(finding)
        }
        if report.after:
            model.figures = {"cycles": report.after.cycles, "sram": report.after.sram}

    def prune(self, report: Report, settings: Settings) -> None:
        self._changed.add(self._name(report.path))
        if model := self.models.get(self._name(report.path)):
            model.counts -= self._stale(model, report, settings)

    def vanished(self) -> list[str]:
        return [name for name in self.models if not (self.path.parent / name).exists()]

    def save(self) -> str:
        """Write this run's changes into the file as it is by now. Gives a line for the user."""
        own = {name: model for name, model in self.models.items() if name in self._changed}

        def merged() -> bytes:
            self.models = Baseline(self.path, may_be_missing=True).models | own
            return (
                json.dumps({"version": VERSION, "models": self._stored()}, indent=2) + "\n"
            ).encode()

        atomic.update(self.path, merged)
        count = sum(len(stored["findings"]) for stored in self._stored().values())
        return f"Wrote {self.path}, with {count} {'entry' if count == 1 else 'entries'}."

    def _stored(self) -> dict[str, Any]:
        """Without the models that are gone."""
        models: dict[str, Any] = {}
        gone = set(self.vanished())
        for name, model in sorted(self.models.items()):
            entries = [
                {**dict(zip(_FIELDS, (*key, model.stages[key]))), "count": count}
                for key, count in sorted(model.counts.items())
            ]
            if (entries or model.figures) and name not in gone:
                models[name] = {**model.figures, "findings": entries}
        return models


def _unfixed(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.fixed]


def _was_looked_for(key: Key, model: _Model, report: Report, settings: Settings) -> bool:
    stage = model.stages[key]
    return settings.runs(key[0]) and (stage in report.stages or stage not in STAGES)


def _regressions(model: _Model, report: Report, settings: Settings) -> list[Finding]:
    context = Context(settings, event=Event.MEASURED).having(
        report.after and Figures(report.after, model.figures)
    )
    found = examine(Mirror("tosa", "tosa", [], (), (), ()), context).findings
    return [replace(finding, path=report.path) for finding in found]
