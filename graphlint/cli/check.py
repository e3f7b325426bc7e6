"""`graphlint check`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..commands import building, tasks
from ..commands.config import matches
from ..commands.discovery import files_under, recipes_for, with_target
from ..commands.outputs import require_free, require_suffix
from ..commands.recipes import Recipe, is_same
from ..errors import GraphlintError
from ..formats import c_array
from ..formats.reading import is_model
from ..reports.plain import counted, printable
from ..reports.report import Report
from ..settings import Settings
from . import baselines, options
from .console import complain, exit_status, show, working
from .termination import end_with_parent

if TYPE_CHECKING:
    from ..commands.results_cache import ResultsCache

_NO_FIXES = {"fix": False, "unsafe_fixes": False}


@dataclass(frozen=True)
class _Job:
    path: Path
    settings: Settings
    out: Path | None
    lowers: bool
    only_show: bool
    verbose: bool
    #: Whether a compiled file gets its figures.
    measures: bool
    #: For a `[[model]]`: how it is built, and the settings for that.
    build: tuple[Recipe, Settings] | None = None
    cache: ResultsCache | None = None
    accepted: baselines.Baselines | None = None


@click.command()
@click.argument("paths", nargs=-1, type=options.FILE)
@options.fixing
@options.switch("--diff", "Show what --fix would change, and write nothing.")
@click.option("-o", "--output", type=options.FILE, help="Write the fixed model here, not in place.")
@options.selection
@options.output_format
@options.target
@options.switch("--no-lower", "Read the files only, even if a target is set.")
@options.switch(
    "--all-models", "Check every [[model]] of the configuration, and only the files that are named."
)
@options.verify_each
@options.budgets
@baselines.option
@click.option(
    "-j", "--jobs", type=click.IntRange(1), help="Use this many cores, for as many files at once."
)
@options.verbose
def check(
    paths: tuple[Path, ...], diff: bool, output: Path | None, output_format: str, no_lower: bool,
    all_models: bool, update_baseline: bool, prune_baseline: bool, jobs: int | None, verbose: bool,
    **given: Any,
) -> None:  # fmt: skip
    """Check models, or every model in a folder.

    A [[model]] of the configuration is built as `lower` builds it, and nothing is written. Other
    files are only read, unless there is a target or --fix.
    """
    given |= {"fix": given["fix"] or diff, "drawings": output_format == "html", "jobs": jobs}
    if output and not (given["fix"] or given["unsafe_fixes"]):
        raise click.UsageError(
            "-o names the fixed model, so it needs --fix; redirect a report with >"
        )
    if diff and output_format != "text":
        raise click.UsageError("--diff prints a diff, and has no other output format")
    unreadable: list[GraphlintError] = []
    configured = recipes_for(paths, given["config"], is_for_all=all_models or not paths)
    recipes, paths = (
        with_target(configured, given["target"]),
        paths if paths or all_models else (Path(),),
    )
    wants_figures = output_format == "markdown"
    new_job = partial(_Job, out=output, lowers=not no_lower, only_show=diff, verbose=verbose)
    sources = [path for recipe in recipes for _, path in recipe.files]
    work = [
        new_job(path, own, measures=wants_figures or bool(own.baseline))
        for path, own in _models([*sources * (no_lower or diff), *paths], given, unreadable)
        if _is_a_file_of_its_own(path, configured, path in paths, no_lower or diff)
    ]
    for recipe in () if no_lower or diff else recipes:
        # `--fix` is for the file, as ever. What ships has the fixes that its table asks for.
        built = options.settings_from(recipe.model, given | _NO_FIXES, recipe=recipe)
        plain = options.settings_from(recipe.model, given | {"config": recipe.config})
        own = replace(built, fix=plain.fix, unsafe_fixes=plain.unsafe_fixes)
        work.append(new_job(recipe.model, own, measures=True, build=(recipe, built)))
    if output and (len(work) != 1 or (work[0].build and len(work[0].build[0].files) > 1)):
        raise click.UsageError("-o takes one model")
    if output:
        require_free(output, (), work[0].settings)
        suffixes = work[0].path.suffix.lower(), ".pt2", ".tosa"
        require_suffix(output, suffixes, "`check --fix` writes the model in the format that it has")
    accepted = baselines.Baselines((job.settings for job in work), update_baseline, prune_baseline)
    cache = _results_cache(work)
    work = [replace(job, cache=cache, accepted=accepted) for job in work]

    for problem in unreadable:
        complain(problem)
    reports, status, problems = [], 2 * bool(unreadable), list(unreadable)
    for job, result in zip(work, _results(work, jobs or 1)):
        if isinstance(result, GraphlintError):
            complain(result)
            problems.append(result)
            status = 2
            continue
        report, change = result
        reports.append(report)
        accepted.apply(report, job.settings, job.build[0] if job.build else None)
        if diff:
            click.echo(printable(change, keep_lines=True), nl=False)
        status = max(status, exit_status(report, job.settings), int(bool(diff and change)))
    accepted.finish()
    if not work and all(map(_is_source, paths)) and output_format == "text":
        raise click.exceptions.Exit(status)
    if not work:
        click.echo("warning: no model was found, so nothing was checked", err=True)
    if diff and reports:
        fixes = sum(finding.fixed for report in reports for finding in report.findings)
        left = sum(not finding.fixed for report in reports for finding in report.findings)
        click.echo(f"Would fix {counted(fixes, 'finding')}, and leave {left}.", err=True)
    elif (reports and not diff) or not status or output_format != "text":
        show(reports, output_format, work[0].settings.fail_on if work else "error", problems)
    raise click.exceptions.Exit(status)


def _is_source(path: Path) -> bool:
    return path.suffix.lower() in c_array.SUFFIXES and path.is_file()


def _is_a_file_of_its_own(
    path: Path, recipes: Sequence[Recipe], is_named: bool, only_reads: bool
) -> bool:
    """A build stands for its sources, and for the output that an earlier one has left."""
    if any(recipe.has_source(path) for recipe in recipes):
        return only_reads
    return is_named or only_reads or not any(is_same(path, recipe.output) for recipe in recipes)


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

    return files_under(folder, refuse)


def _results_cache(work: Sequence[_Job]) -> ResultsCache | None:
    """It needs numpy, which a plain check does without."""
    if not any(job.build or (job.lowers and job.settings.target) for job in work):
        return None
    from ..commands.results_cache import ResultsCache

    return ResultsCache()


def _results(work: Sequence[_Job], jobs: int) -> Iterator[tuple[Report, str] | GraphlintError]:
    if jobs == 1 or len(work) < 2:
        yield from map(_do, work)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    work = list(map(_on_one_core, work))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(jobs, len(work)), context, end_with_parent) as pool:
        yield from pool.map(_do, work)


def _on_one_core(job: _Job) -> _Job:
    build = job.build and (job.build[0], replace(job.build[1], jobs=1))
    return replace(job, settings=replace(job.settings, jobs=1), build=build)


def _built(job: _Job, recipe: Recipe, settings: Settings, progress: tasks.Progress) -> Report:
    assert job.cache and job.accepted
    fixing = (path for _, path in recipe.files if job.settings.fix)
    fixed = [
        tasks.fix_file(path, job.settings, job.out, False, False, progress)[0] for path in fixing
    ]
    recipe = recipe.with_file(job.out, recipe.model) if job.out else recipe
    baseline = job.accepted.of(settings)
    report = building.judged(
        recipe, settings, job.cache, progress, baseline, job.accepted.tolerance(settings)
    )
    report.findings[:0] = [finding for own in fixed for finding in own.findings if finding.fixed]
    report.remarks[:0] = [remark for own in fixed for remark in own.remarks]
    return report


def _do(job: _Job) -> tuple[Report, str] | GraphlintError:
    try:
        with working(job.verbose) as progress:
            if job.build:
                return _built(job, *job.build, progress), ""
            if job.settings.fix:
                return tasks.fix_file(
                    job.path, job.settings, job.out, job.lowers, job.only_show, progress
                )
            return tasks.check_file(
                job.path, job.settings, job.lowers, progress, job.measures, job.cache
            ), ""
    except GraphlintError as error:
        return error
    except MemoryError:
        return GraphlintError(f"{job.path}: there is not enough memory to check it")
