"""The baseline's options, and the baselines of one command's files."""

from __future__ import annotations

from collections.abc import Iterable

import click

from ..commands.baseline import Baseline
from ..commands.building import Tolerance
from ..commands.config import recipes_in
from ..commands.recipes import Recipe
from ..errors import GraphlintError
from ..reports.plain import printable
from ..reports.report import Report
from ..settings import Settings
from . import options

option = options.together(
    click.option("--baseline", type=options.FILE, help="Accept the findings and figures in this file."),
    options.switch("--update-baseline", "Write today's findings and figures to the baseline."),
    options.switch("--prune-baseline", "Remove the baseline's stale entries."),
)  # fmt: skip


class Baselines:
    def __init__(self, settings: Iterable[Settings], updates: bool, prunes: bool) -> None:
        self.updates, self.prunes = updates, prunes
        files = dict.fromkeys(own.baseline for own in settings)
        if (updates or prunes) and None in files:
            raise GraphlintError(
                "name the baseline with --baseline FILE, or with `baseline` in the configuration"
            )
        self._by_file = {file: Baseline(file, may_be_missing=updates) for file in files if file}

    def of(self, settings: Settings) -> Baseline | None:
        return self._by_file.get(settings.baseline) if settings.baseline else None

    def tolerance(self, settings: Settings) -> Tolerance | None:
        """An update accepts no wrong or failed build, only what `severity` has made an error."""
        return (lambda finding: finding.rule in settings.severity) if self.updates else None

    def apply(self, report: Report, settings: Settings, recipe: Recipe | None) -> None:
        if not (baseline := self.of(settings)):
            return
        if self.updates:
            baseline.update(report, settings)
            if recipe and recipe.config:
                baseline.forget_the_unbuilt(
                    report, (own.output for own in recipes_in(recipe.config))
                )
            if recipe and recipe.calibrate and (not recipe.inputs or len(recipe.files) > 1):
                report.remarks.append(
                    "Its accuracy is measured on the calibration data, so worse data may not show"
                    + (
                        "; `graphlint accuracy --method` takes other data."
                        if recipe.inputs
                        else "; give it test `inputs`."
                    )
                )
        elif self.prunes:
            baseline.prune(report, settings)
        baseline.apply(report, settings)

    def finish(self) -> None:
        for baseline in self._by_file.values():
            if self.updates or self.prunes:
                click.echo(printable(baseline.save()), err=True)
            elif gone := baseline.vanished():
                stale = f"stale in the baseline, since the files are gone: {', '.join(gone)}"
                click.echo(printable(stale), err=True)
