"""The Python interface."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from . import extra
from .commands import tasks
from .commands.config import find_file, settings_for
from .commands.discovery import recipes_for
from .errors import GraphlintError
from .progress import Status
from .reports.plain import printable
from .reports.report import Report
from .settings import Settings

if TYPE_CHECKING:
    from argparse import ArgumentParser

    from .toolchain.driver.session import Session

Command = TypeVar("Command", bound=Callable[..., Any])
#: A call under a guard that takes longer than this says what it is doing, and again each time.
_PROGRESS_SECONDS = 30.0
_FIX_HELP = "let graphlint repair the graphs as they are lowered"


@dataclass(frozen=True)
class FixResult:
    """`program` is of the kind that was given; for a path it is an `ExportedProgram`."""

    program: Any
    report: Report


def check(program: Any, **options: Any) -> Report:
    """Check a path, an ExportedProgram, a GraphModule, a PartitionResult or a program manager.

    Options are the configuration's keys, with underscores. With `target`, an exported program is
    lowered, so that every later stage is checked too. The path of a `[[model]]` is built as it ships.
    """
    if isinstance(program, str | os.PathLike):
        return _check_path(Path(program), options)
    settings, report = caller_settings(options), Report()
    extra.require("checking a live program", extra.TORCH)
    from .toolchain.fx import programs

    if settings.target and programs.is_exported(program):
        return tasks.check_lowering({"forward": program}, settings, report)
    tasks.examine_all(programs.mirrors_of(program), settings, report)
    return tasks.note_unchecked(report, "`guard` checks them, and `target` for an ExportedProgram")


def _check_path(path: Path, options: dict[str, Any]) -> Report:
    for recipe in recipes_for([path], None) if path.is_file() else ():
        from .commands.building import judged
        from .commands.results_cache import ResultsCache

        return judged(
            recipe, settings_for(path, options, recipe=recipe), ResultsCache(), tasks.silent
        )
    return tasks.check_file(path, settings_for(path, options))


def fix(program: Any, **options: Any) -> FixResult:
    """Fix a copy of anything that `check` takes. The argument is left as it was."""
    options = {**options, "fix": True}
    report = Report()
    if isinstance(program, str | os.PathLike):
        report.path = str(program)
        settings = settings_for(Path(program), options)
        program, *others = tasks.load(Path(program), tasks.silent).values()
        if others:
            raise GraphlintError(
                f"{report.path}: holds several programs; `graphlint check --fix` fixes them all"
            )
    else:
        settings = caller_settings(options)
    extra.require("graphlint.fix", extra.TORCH)
    from .toolchain.fx import programs

    fixed = programs.fix(
        program, lambda mirrors, prover: tasks.examine_all(mirrors, settings, report, prover)
    )
    return FixResult(fixed, tasks.note_unchecked(report, "`guard` checks them"))


def accuracy(
    original: Any, model: Any, inputs: Any, labels: Any = None,
    metric: Callable[[Sequence[Any], Any], float] | None = None, method: str = "forward",
    **options: Any,
) -> Report:  # fmt: skip
    """Compare a `.pte`, as a path or bytes, or a quantized program with its float original.

    `inputs` is a path, or any iterable of calls, each a tensor or a tuple. `metric(outputs, label)`
    scores one call of either model, and `report.scores.metric` has the two means.
    """
    from .commands.accuracy import compare

    original, model, inputs, labels = (
        Path(given) if isinstance(given, str | os.PathLike) else given
        for given in (original, model, inputs, labels)
    )
    inputs = [inputs] if isinstance(inputs, Path) else inputs
    settings = caller_settings(options)
    settings = settings if "target" in options else replace(settings, target=None)
    return compare(original, model, inputs, settings, tasks.silent, labels, metric, method)


def guard(
    fix: bool = False, inputs: Any = None, labels: Any = None,
    metric: Callable[[Sequence[Any], Any], float] | None = None, **options: Any,
) -> AbstractContextManager[Report]:  # fmt: skip
    """Check, and with `fix` repair, whatever is quantized or lowered inside the `with` block.

    An error that is not fixed raises `LintError`. The report's `verdict` says whether each program
    agrees with the one before it. `verify=True` compares them on more inputs, and
    `verify_each=True` after every pass. A model that is quantized inside the block is judged on
    `inputs`, if given. `labels` and `metric` are as for `accuracy`, and `max_drop` sets their goal.
    """
    if inputs is None and (labels is not None or metric):
        raise GraphlintError(
            "`labels` and `metric` judge the model on test data; give it as `inputs`"
        )
    session = open_session(fix=fix, **options)
    if inputs is not None:
        from .analysis.scoring import TestSet
        from .commands.labels import labels_in
        from .toolchain.samples import flat_calls

        labels = labels_in(Path(labels)) if isinstance(labels, str | os.PathLike) else labels
        session.test = TestSet(flat_calls(inputs), None if labels is None else list(labels), metric)
    return guarded(session)


@contextmanager
def guarded(session: Session) -> Iterator[Report]:
    from .toolchain.guard import guarding

    try:
        with guarding(session):
            yield session.report
    finally:
        tasks.note_unchecked(session.report, "the guarded code did not reach them")


def open_session(**options: Any) -> Session:
    extra.require("graphlint.guard")
    from .toolchain.driver.session import Session

    def show(line: str) -> None:
        print(f"graphlint: {printable(line)}", file=sys.stderr, flush=True)

    return Session(caller_settings(options), Report(), progress=Status(show, _PROGRESS_SECONDS))


def caller_settings(options: dict[str, Any]) -> Settings:
    """A live program has no file, so the search starts at the calling script, then the current folder."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "graphlint":
        frame = frame.f_back
    script = Path(frame.f_globals.get("__file__") or ".")
    return settings_for(script, options, find_file(script) or find_file(Path()))


def add_arguments(parser: ArgumentParser) -> None:
    """Give an argparse script a `--fix` flag, for `guard(fix=arguments.fix)`."""
    parser.add_argument("--fix", action="store_true", help=_FIX_HELP)


def fix_option(command: Command) -> Command:
    """Give a click command a `--fix` flag, which it gets as `fix`."""
    import click

    return click.option("--fix", is_flag=True, help=_FIX_HELP)(command)
