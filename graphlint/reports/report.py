"""Results that print as the terminal would show them, and the exception that carries them."""

from __future__ import annotations

from ..findings import Results
from .text import render, render_findings


class Report(Results):
    """What graphlint found in one program. `print` shows it."""

    def __str__(self) -> str:
        return render([self])


class LintError(Exception):
    """The program has an error that was not fixed. `report` holds every finding."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "\n" + render_findings(self.report.errors)
