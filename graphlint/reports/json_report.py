"""The JSON report."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..figures import Figures
from ..findings import Finding, Results, worst
from .locations import in_repository, public_file, repository_root

VERSION = 1


def document(reports: Sequence[Results]) -> dict[str, Any]:
    files = [
        {
            "path": report.path,
            "verdict": report.verdict,
            "proved": report.proved and asdict(report.proved),
            "start": report.start,
            "written": report.written,
            "links": {name: asdict(link) for name, link in report.links.items()},
            "stages": report.stages,
            "unchecked": report.unchecked,
            "remarks": report.remarks,
            "accuracy": report.accuracy and asdict(report.accuracy),
            "scores": report.scores and asdict(report.scores),
            "quantizations": list(map(asdict, report.quantizations)),
            "memory": report.memory and asdict(report.memory) | {"sram": report.memory.sram},
            "pools": report.pools and asdict(report.pools),
            "build": report.build,
            "known": report.known,
            "figures": report.figures and figures_as_json(report.figures),
            "before": report.before and asdict(report.before),
            "after": report.after and asdict(report.after),
        }
        for report in reports
    ]
    findings = [as_json(finding) for report in reports for finding in report.findings]
    verdict = worst(report.verdict for report in reports)
    return {"version": VERSION, "verdict": verdict, "findings": findings, "files": files}


def as_json(finding: Finding) -> dict[str, Any]:
    if not (source := finding.source):
        return _public(vars(finding))
    here = in_repository(source, repository_root())
    file = here.path if here else source.file and public_file(source)
    return _public(vars(finding)) | {"source": _public(asdict(source)) | {"file": file}}


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if not key.startswith("_")}


def figures_as_json(figures: Figures) -> dict[str, Any]:
    return {**figures.numbers, "kernels": figures.kernels, "interface": figures.interface}


def render(reports: Sequence[Results]) -> str:
    return json.dumps(document(reports), indent=2) + "\n"
