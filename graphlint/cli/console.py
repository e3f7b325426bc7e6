"""Reports go to standard output. Progress, errors and the toolchain's chatter go to standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import click

from .. import reports
from ..engine.find import explains
from ..errors import GraphlintError
from ..findings import Results
from ..progress import Status
from ..reports import markdown, text
from ..reports.plain import printable
from ..reports.report import Report
from ..rules.failures import BrokenRule
from ..settings import Settings

#: Work shows its progress once it has taken this long.
_PATIENCE_SECONDS = 0.5
#: How often a step that goes on is shown again.
_TERMINAL_SECONDS, _LOG_SECONDS = 1.0, 30.0


def complain(problem: object) -> None:
    click.echo(f"{click.style('error', fg='red', bold=True)}: {printable(problem)}", err=True)


def show(
    found: Sequence[Report], output_format: str, fail_on: str = "error",
    problems: Sequence[GraphlintError] = (),
) -> None:  # fmt: skip
    """`problems` are on standard error already, which the reader of a pull request does not see."""
    if output_format == "markdown" and problems:
        click.echo(markdown.problems(problems).encode(errors="replace"))
    if output_format == "text":
        click.echo(text.render(found, colour="NO_COLOR" not in os.environ), nl=False)
    else:
        click.echo(reports.render(found, output_format, fail_on).encode(errors="replace"), nl=False)


def finish(report: Report, settings: Settings, output_format: str, status: int = 0) -> NoReturn:
    show([report], output_format, settings.fail_on)
    raise click.exceptions.Exit(status or exit_status(report, settings))


def exit_status(report: Results, settings: Settings) -> int:
    if any(explains(finding.rule, BrokenRule) for finding in report.findings):
        return 2
    return int(bool(report.failing(settings.fail_on)))


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[Callable[[str], None]]:
    """Gives a progress callback, and keeps what the toolchain prints, in C++ too, out of the report."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = os.dup(1), os.dup(2)
    one_line, shown = os.isatty(saved[1]) and not verbose, list[str]()

    def show(line: str) -> None:
        shown[:] = [line := printable(line)]
        text = f"\r\x1b[K{line[:78]}" if one_line else f"{line}\n"
        os.write(saved[1], text.encode(errors="replace"))

    status = Status(show, _TERMINAL_SECONDS if one_line else _LOG_SECONDS)

    def progress(step: str) -> None:
        is_new = step != status.step or not shown
        status(step)
        if is_new and (status.elapsed > _PATIENCE_SECONDS or step.startswith("loading")):
            show(str(status))

    with open(os.devnull, "w") as nowhere:
        os.dup2(saved[1] if verbose else nowhere.fileno(), 1)
        os.dup2(saved[1] if verbose else nowhere.fileno(), 2)
        try:
            with contextlib.redirect_stdout(sys.stderr if verbose else nowhere), status.opened():
                yield progress
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            if one_line and shown:
                os.write(saved[1], b"\r\x1b[K")
            for stream, original in zip((1, 2), saved):
                os.dup2(original, stream)
                os.close(original)
