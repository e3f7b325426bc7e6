"""GitHub Actions annotations."""

from __future__ import annotations

from collections.abc import Sequence

from ..findings import Results
from .locations import locate
from .plain import printable
from .text import explanation


def render(reports: Sequence[Results]) -> str:
    lines = []
    for finding in (f for report in reports for f in report.findings if not f.fixed):
        where = locate(finding)
        properties = {
            "title": f"graphlint ({finding.rule})",
            "file": printable(where.path),
            "line": where.line,
        }
        listed = ",".join(
            f"{key}={_property(str(value))}" for key, value in properties.items() if value
        )
        lines.append(f"::{finding.severity} {listed}::{_data(explanation(finding))}\n")
    return "".join(lines)


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
