"""`graphlint lower`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .. import atomic
from ..commands import building
from ..commands.discovery import recipes_for, with_target
from ..commands.outputs import require_free
from ..commands.recipes import Recipe, is_same, named, require_output_format
from ..errors import GraphlintError
from ..formats import c_array
from ..reports.plain import in_bytes
from ..reports.report import Report
from ..settings import Settings
from . import baselines, firmware, options
from .console import complain, exit_status, show, working


@click.command(cls=firmware.Command)
@click.argument("models", metavar="[[METHOD=]MODEL]...", type=options.FILE, nargs=-1)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="The .pte to write, a .bpte with test cases, or a .h or .c for firmware. [default: beside the model]",
)
@options.calibrate
@options.quantize
@options.quantizing
@options.inputs
@options.labels
@options.metric
@options.min_sqnr
@click.option(
    "--max-drop", metavar="POINTS",
    help="How far top-1 or the metric may fall below the float model's, such as 1%.",
)  # fmt: skip
@options.fixing
@options.target
@options.selection
@options.output_format
@options.verify_each
@firmware.option
@options.budgets
@baselines.option
@options.jobs
@options.verbose
def lower(
    models: tuple[Path, ...], output: Path | None, output_format: str, update_baseline: bool,
    prune_baseline: bool, verbose: bool, **given: Any,
) -> None:  # fmt: skip
    """Lower a .pt2 or a .tosa, and write the .pte if no error is left. Several files are methods.

    With no model, it lowers each [[model]] of the configuration.
    """
    from ..commands.results_cache import ResultsCache

    own_build, given["drawings"] = firmware.taken_from(given), output_format == "html"
    data = options.data_from(given)
    recipes = [own.with_data(output=output, **data) for own in _recipes(models, output, given)]
    if len(recipes) > 1 and (output or own_build or any(data.values())):
        raise click.UsageError(
            "an output, data or a build of your own is for one [[model]]; name its file, and its --target if it has several"
        )
    work = [(own, options.settings_from(own.model, given, recipe=own)) for own in recipes]
    for recipe, settings in work:
        building.require_whole(recipe, settings, [key for key, value in given.items() if value])
        _require_writable(recipe, settings, own_build, not output)
    accepted = baselines.Baselines((own for _, own in work), update_baseline, prune_baseline)

    reports, problems, status, cache = [], [], 0, ResultsCache()
    for recipe, settings in work:
        try:
            with working(verbose) as progress:
                baseline = accepted.of(settings)
                report, program = building.build(recipe, settings, cache, progress, baseline, accepted.tolerance(settings))  # fmt: skip
            accepted.apply(report, settings, recipe)
            _write(program, recipe, report)
        except GraphlintError as error:
            complain(error)
            problems.append(error)
            status = 2
            continue
        reports.append(report)
        if own_build and program and report.written:
            status = firmware.show_own_build(own_build, program, to_stderr=True)
        status = max(status, exit_status(report, settings), int(not report.written))
    if reports:
        accepted.finish()
    if reports or output_format == "markdown":
        show(reports, output_format, work[0][1].fail_on, problems)
    raise click.exceptions.Exit(status)


def _recipes(models: Sequence[Path], output: Path | None, given: dict[str, Any]) -> list[Recipe]:
    """Files that the configuration knows are built as it says. Others are the methods of one program."""
    files = tuple(map(named, models))
    paths = [path for _, path in files]
    found = recipes_for(paths, given["config"], is_for_all=not paths)
    if not found and all(map(Path.is_dir, paths)):
        raise click.UsageError(
            "name a model, or list those that ship as [[model]] in graphlint.toml"
        )
    is_known = all(path.is_dir() or any(own.has_source(path) for own in found) for path in paths)
    # Other names for the methods, or an output for only some of them, mean another program.
    known = [(name, path) for own in found for name, path in own.files]
    is_renamed = any(name and not any(name == n and is_same(path, p) for n, p in known) for name, path in files)  # fmt: skip
    if output and any(map(Path.is_file, paths)):
        found = [own for own in found if len(own.files) == len(paths)]
    if not (found and is_known) or is_renamed:
        return [Recipe(files, paths[0].parent / f"{paths[0].stem}.pte")]
    writing = [own for own in found if output and is_same(own.output, output)]
    return writing or with_target(found, given["target"])


def _require_writable(
    recipe: Recipe, settings: Settings, own_build: Path | None, is_default: bool
) -> None:
    output = recipe.output
    # A configured folder, such as `build`, is missing in a fresh checkout, and is made when it is needed.
    if output.parent.exists() or not is_default:
        require_free(output, [*recipe.reads, own_build], settings)
    require_output_format(output)


def _write(program: bytes | None, recipe: Recipe, report: Report) -> None:
    from ..firmware.pools import pools_of

    output = recipe.output
    report.written = program is not None and not report.errors
    if program is None or not report.written:
        report.remarks += [f"{output} is still the old file."] * output.exists()
        return
    report.pools, suffix = pools_of(program, None), output.suffix.lower()
    data = recipe.inputs or recipe.calibrate
    if suffix == ".bpte":
        program = building.with_test_cases(program, data)
    is_source = suffix in c_array.SUFFIXES
    output.parent.mkdir(parents=True, exist_ok=True)
    atomic.write(
        output, building.as_header(program, output, data, report) if is_source else program
    )
    report.remarks.append(f"Wrote {output} ({in_bytes(len(program))}).")
