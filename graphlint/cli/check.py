"""`graphlint check`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from ..commands import tasks
from ..commands.baseline import Baseline
from ..commands.config import matches
from ..commands.outputs import require_free, require_suffix
from ..errors import GraphlintError
from ..formats import c_array
from ..formats.reading import is_model
from ..reports.plain import counted, printable
from ..reports.report import Report
from ..settings import Settings
from . import options
from .console import complain, exit_status, show, working
from .termination import end_with_parent

_NEVER_SEARCHED = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True)
class _Job:
    path: Path
    settings: Settings
    out: Path | None
    lowers: bool
    only_show: bool
    verbose: bool


@click.command()
@click.argument("paths", nargs=-1, type=options.FILE)
@options.fixing
@options.switch("--diff", "Show what --fix would change, and write nothing.")
@click.option("-o", "--output", type=options.FILE, help="Write the fixed model here, not in place.")
@options.selection
@options.output_format
@options.target
@options.switch("--no-lower", "Read the files only, even if a target is set.")
@options.verify_each
@options.budgets
@click.option("--baseline", type=options.FILE, help="Accept the findings in this file.")
@options.switch("--update-baseline", "Write today's findings and figures to the baseline.")
@options.switch("--prune-baseline", "Remove the baseline's stale entries.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1), help="Use this many cores, for as many files at once."
)
@options.verbose
def check(
    paths: tuple[Path, ...], diff: bool, output: Path | None, output_format: str, no_lower: bool,
    update_baseline: bool, prune_baseline: bool, jobs: int | None, verbose: bool, **given: Any,
) -> None:  # fmt: skip
    """Check models, or every model in a folder.

    Without --target and --fix this reads the files and never loads them.
    """
    given |= {"fix": given["fix"] or diff, "drawings": output_format == "html", "jobs": jobs}
    if output and not (given["fix"] or given["unsafe_fixes"]):
        raise click.UsageError(
            "-o names the fixed model, so it needs --fix; redirect a report with >"
        )
    if diff and output_format != "text":
        raise click.UsageError("--diff prints a diff, and has no other output format")
    unreadable: list[GraphlintError] = []
    work = [
        _Job(p, s, output, not no_lower, diff, verbose)
        for p, s in _models(paths or (Path(),), given, unreadable)
    ]
    if output and len(work) != 1:
        raise click.UsageError("-o takes one model")
    if output:
        require_free(output, (), work[0].settings)
        own = work[0].path.suffix.lower(), ".pt2", ".tosa"
        require_suffix(output, own, "`check --fix` writes the model in the format that it has")
    baselines = _baselines(work, update_baseline, prune_baseline)

    for problem in unreadable:
        complain(problem)
    reports, status = [], 2 * bool(unreadable)
    for job, result in zip(work, _results(work, jobs or 1)):
        if isinstance(result, GraphlintError):
            complain(result)
            status = 2
            continue
        report, change = result
        reports.append(report)
        if baseline := baselines.get(job.settings.baseline):
            if update_baseline or prune_baseline:
                (baseline.update if update_baseline else baseline.prune)(report, job.settings)
            baseline.apply(report, job.settings)
        if diff:
            click.echo(printable(change, keep_lines=True), nl=False)
        status = max(status, exit_status(report, job.settings), int(bool(diff and change)))
    for baseline in baselines.values():
        if update_baseline or prune_baseline:
            click.echo(printable(baseline.save()), err=True)
        elif gone := baseline.vanished():
            click.echo(
                printable(f"stale in the baseline, since the files are gone: {', '.join(gone)}"),
                err=True,
            )
    if not work and paths and all(map(_is_source, paths)) and output_format == "text":
        raise click.exceptions.Exit(status)
    if not work:
        click.echo("warning: no model was found, so nothing was checked", err=True)
    if diff and reports:
        fixes = sum(finding.fixed for report in reports for finding in report.findings)
        left = sum(not finding.fixed for report in reports for finding in report.findings)
        click.echo(f"Would fix {counted(fixes, 'finding')}, and leave {left}.", err=True)
    elif (reports and not diff) or not status or output_format != "text":
        show(reports, output_format, work[0].settings.fail_on if work else "error")
    raise click.exceptions.Exit(status)


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in c_array.SUFFIXES and path.is_file()


def _models(
    paths: Sequence[Path], given: dict[str, Any], unreadable: list[GraphlintError]
) -> Iterator[tuple[Path, Settings]]:
    """Files that were named are always checked. Those found in folders may be excluded."""
    seen = set()
    for named in paths:
        for path in _search(named, given, unreadable) if named.is_dir() else [named]:
            try:
                if (path is not named or _is_source(path)) and not is_model(path, path is named):
                    continue
            except GraphlintError as error:
                unreadable.append(error)
                continue
            settings = options.settings_from(path, given)
            excluded = path is not named and matches(path, settings.exclude, settings.root)
            if not excluded and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                # A folder may hold a model beside what was compiled from it.
                compiled = path is not named and path.suffix.lower() != ".pt2"
                yield path, replace(settings, fix=False) if compiled else settings


def _search(folder: Path, given: dict[str, Any], unreadable: list[GraphlintError]) -> list[Path]:
    def refuse(error: OSError) -> None:
        path = Path(error.filename)
        settings = options.settings_from(path.parent, given)
        if not matches(path, settings.exclude, settings.root):
            unreadable.append(GraphlintError(f"{path}: {(error.strerror or '').lower()}"))

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [
            name for name in folders if not name.startswith(".") and name not in _NEVER_SEARCHED
        ]
        found += [Path(parent, name) for name in files]
    return sorted(found)


def _baselines(work: Sequence[_Job], update: bool, prune: bool) -> dict[Path | None, Baseline]:
    files = {job.settings.baseline for job in work}
    if (update or prune) and None in files:
        raise GraphlintError(
            "name the baseline with --baseline FILE, or with `baseline` in the configuration"
        )
    return {file: Baseline(file, may_be_missing=update) for file in files if file}


def _results(work: Sequence[_Job], jobs: int) -> Iterator[tuple[Report, str] | GraphlintError]:
    if jobs == 1 or len(work) < 2:
        yield from map(_do, work)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    work = [replace(job, settings=replace(job.settings, jobs=1)) for job in work]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(jobs, len(work)), context, end_with_parent) as pool:
        yield from pool.map(_do, work)


def _do(job: _Job) -> tuple[Report, str] | GraphlintError:
    try:
        with working(job.verbose) as progress:
            if job.settings.fix:
                return tasks.fix_file(
                    job.path, job.settings, job.out, job.lowers, job.only_show, progress
                )
            return tasks.check_file(job.path, job.settings, job.lowers, progress), ""
    except GraphlintError as error:
        return error
    except MemoryError:
        return GraphlintError(f"{job.path}: there is not enough memory to check it")
