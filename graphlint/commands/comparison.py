"""What changed between two programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..analysis.verifier import is_sound
from ..engine.examine import examine
from ..findings import Finding
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..rules import Context, Event
from ..settings import Settings
from .inspection import describe, tensor_text


def changes(before: Sequence[Mirror], after: Sequence[Mirror]) -> Iterator[dict[str, Any]]:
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


def findings_across(
    before: Sequence[Mirror], after: Sequence[Mirror], settings: Settings
) -> list[Finding]:
    """The faults that show only when the earlier program is known."""
    earlier = {mirror.name: mirror for mirror in before if is_sound(mirror)}
    found = []
    for mirror in (m for m in after if m.name in earlier and is_sound(m) and m.stage == "export"):
        context = Context(settings, event=Event.COMPARED, before=earlier[mirror.name])
        found += examine(mirror, context).findings
    return found


def only_in(report: Report, other: Report) -> list[Finding]:
    def key(finding: Finding) -> Any:
        return (
            finding.rule,
            finding.severity,
            finding.source and finding.source.module,
            finding.operator,
        )

    known = set(map(key, other.findings))
    return [finding for finding in report.findings if key(finding) not in known]
