"""What changed between two programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import extra
from ..analysis.quantization import is_quantized
from ..analysis.verifier import is_sound
from ..engine.examine import examine
from ..errors import GraphlintError
from ..findings import Finding
from ..formats import reading
from ..formats.io_scales import stored_number
from ..formats.reading import Artifact
from ..ir.mirror import Mirror
from ..reports.difference import Difference
from ..reports.report import Report
from ..rules import Context, Event
from ..rules.services import Interfaces
from ..settings import Settings
from ..target import NPUS
from . import building, measuring, tasks
from .inspection import describe, tensor_text
from .recipes import Recipe
from .results_cache import ResultsCache


@dataclass(frozen=True)
class Side:
    """A file, and how it is built if it is a source program."""

    path: Path
    recipe: Recipe
    settings: Settings


def compare(
    first: Side, second: Side, lowers: bool, same_interface: bool, progress: tasks.Progress
) -> Difference:
    before, after = artifacts = [reading.read(side.path) for side in (first, second)]
    sides, settings = list(zip((first, second), artifacts)), second.settings
    obstacles = [why for side, own in sides if not own.size and (why := _obstacle(side, own))]
    cache = ResultsCache() if lowers and not obstacles else None
    old, new = (_examined(side, own, cache, progress) for side, own in sides)
    across = _findings_across(before.mirrors, after.mirrors, settings)
    interfaces = [own.figures.interface for own in (old, new) if own.figures and own.figures.interface]  # fmt: skip
    if len(interfaces) == 2:
        across += _interface_findings(Interfaces(*interfaces), settings, same_interface)
    elif same_interface:
        raise GraphlintError(f"the interfaces cannot be compared, since {first.path} or {second.path} is malformed or does not lower")  # fmt: skip
    for finding in across:
        finding.path = new.path
    reported = {finding.rule for finding in across}
    # A compiled file has no modules, and other names for its operators and state than a source.
    are_alike = bool(before.size) == bool(after.size)
    gone = [f for f in _only_in(old, new, are_alike) if f.rule not in reported]
    new.findings[:] = across + [f for f in _only_in(new, old, are_alike) if f.rule not in reported]
    new.remarks[:] = [f"Nothing was lowered, since {why}." for why in obstacles[:1] if lowers]
    new.remarks += [f"{own.path} does not lower." for own in (old, new) if own.build and not own.figures]  # fmt: skip
    return Difference(
        old, new, gone, list(_changes(*map(_methods, artifacts))) if are_alike else []
    )


def _obstacle(side: Side, artifact: Artifact) -> str | None:
    """Why a file that is not compiled cannot be lowered."""
    target = side.settings.target
    if artifact.kind not in ("pt2", "tosa"):
        return f"{side.path} is no source program"
    if not target:
        return "there is no --target"
    if not extra.has(extra.ETHOS_U):
        return "ExecuTorch is not installed"
    is_float = artifact.kind == "pt2" and not any(map(is_quantized, artifact.mirrors))
    if is_float and target in NPUS and not side.recipe.calibrate:
        return f"{side.path} is a float model, and there is no --calibrate"
    return None


def _examined(
    side: Side, artifact: Artifact, cache: ResultsCache | None, progress: tasks.Progress
) -> Report:
    if cache and not artifact.size:
        recipe = side.recipe
        if artifact.kind != "pt2" or any(map(is_quantized, artifact.mirrors)):
            recipe = replace(recipe, calibrate=(), labels=None, metric=None)
        return building.judged(recipe, side.settings, cache, progress, tolerates=lambda _: True)
    report = Report(path=str(side.path))
    tasks.examine_all(artifact.mirrors, side.settings, report)
    if all(map(is_sound, artifact.mirrors)):
        report.figures = measuring.of_file(artifact)
    return report


def _interface_findings(sides: Interfaces, settings: Settings, fails: bool) -> list[Finding]:
    """With `fails`, neither `ignore` nor a severity can let a change pass."""
    context = Context(Settings() if fails else settings, event=Event.PAIRED)
    graph = Mirror("runtime", "runtime", [], (), (), ())
    found = examine(graph, context.having(sides)).findings
    return [replace(finding, severity="error") for finding in found] if fails else found


def _methods(artifact: Artifact) -> list[Mirror]:
    """Without those that only hold a scale."""
    return [mirror for mirror in artifact.mirrors if not stored_number(mirror, artifact.mirrors)]


def _changes(before: Sequence[Mirror], after: Sequence[Mirror]) -> Iterator[dict[str, Any]]:
    old, new = ({m.name: describe(m) for m in side if is_sound(m)} for side in (before, after))
    for name in {**old, **new}:
        if name not in old or name not in new:
            yield _change(name, "method", name, name in old or None, name in new or None)
            continue
        for kind, (first, second) in _aspects(old[name], new[name]).items():
            for key in {**first, **second}:
                if first.get(key) != second.get(key):
                    yield _change(name, kind, key, first.get(key), second.get(key))


def _change(method: str, kind: str, name: str, before: Any, after: Any) -> dict[str, Any]:
    return {"method": method, "kind": kind, "name": name, "before": before, "after": after}


def _aspects(*methods: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    def signature(method: dict[str, Any]) -> dict[str, str]:
        return {
            f"{s} {i}": tensor_text(t)
            for s in ("input", "output")
            for i, t in enumerate(method[f"{s}s"])
        }

    return {
        "signature": list(map(signature, methods)),
        "state": [
            {t["name"]: f"{t['dtype']}{t['shape']}" for t in method["state"]} for method in methods
        ],
        "operators": [method["operators"] for method in methods],
        "memory": [method["memory"] for method in methods],
    }


def _findings_across(
    before: Sequence[Mirror], after: Sequence[Mirror], settings: Settings
) -> list[Finding]:
    """The faults that show only when the earlier program is known."""
    earlier = {mirror.name: mirror for mirror in before if is_sound(mirror)}
    found = []
    for mirror in (m for m in after if m.name in earlier and is_sound(m) and m.stage == "export"):
        context = Context(settings, event=Event.COMPARED, before=earlier[mirror.name])
        found += examine(mirror, context).findings
    return found


def _only_in(report: Report, other: Report, by_place: bool) -> list[Finding]:
    def key(finding: Finding) -> Any:
        place = finding.source and finding.source.module, finding.operator
        return finding.rule, finding.severity, by_place and place

    known = set(map(key, other.findings))
    return [finding for finding in report.findings if key(finding) not in known]
