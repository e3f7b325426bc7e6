"""The exceptions that graphlint raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .findings import Report


class GraphlintError(Exception):
    """graphlint could not do its job: bad input, bad settings or a missing toolchain."""


class LintError(Exception):
    """The program has an error that was not fixed. `report` holds every finding."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        from .reports.text import render_findings

        return "\n" + render_findings(self.report.errors)


class Declined(Exception):
    """A fix was not made, or was rolled back. The message says why."""


def first_line(error: BaseException) -> str:
    """An exception as one short line, for messages that quote another tool."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
