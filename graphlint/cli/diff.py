"""`graphlint diff`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..commands.discovery import recipes_for, with_target
from ..commands.recipes import Recipe
from ..reports import difference
from . import options
from .console import exit_status, working


@click.command()
@click.argument("first", metavar="A", type=options.FILE)
@click.argument("second", metavar="B", type=options.FILE)
@options.switch("--same-interface", "Fail if the inputs, outputs or methods have changed.")
@options.target
@options.switch("--no-lower", "Read the files only, even if a target is set.")
@options.calibrate
@options.quantize
@options.inputs
@options.labels
@options.metric
@options.fixing
@options.selection
@click.option("--output-format", type=click.Choice(difference.FORMATS), default="text")
@options.no_cache
@options.jobs
@options.verbose
def diff(
    first: Path, second: Path, same_interface: bool, no_lower: bool, output_format: str,
    verbose: bool, **given: Any,
) -> None:  # fmt: skip
    """Show how B differs from A: its figures, the layers behind them, its interface and findings.

    With --target, a .pt2 is lowered first. So is a [[model]] of the configuration, and the other
    file is then lowered like it.
    """
    from ..commands import comparison

    data = options.data_from(given)
    known = [with_target(recipes_for([path], given["config"]), given["target"]) for path in (first, second)]  # fmt: skip
    sides = []
    for (path, other), own, others in zip(((first, second), (second, first)), known, known[::-1]):
        recipe = next(iter([*own, *others]), Recipe(((None, other),), other))
        settings = options.settings_from(
            recipe.model if own or others else second, given, recipe=recipe
        )
        recipe = recipe if own else recipe.with_file(path, other)
        sides.append(comparison.Side(path, recipe.with_data(**data), settings))
    # A configured target alone does not make `diff` load a file.
    if not (given["target"] or data["calibrate"] or any(known)):
        sides = [replace(side, settings=replace(side.settings, target=None)) for side in sides]
    with working(verbose) as progress:
        found = comparison.compare(sides[0], sides[1], not no_lower, same_interface, progress)
    shown = difference.render(found, output_format, colour="NO_COLOR" not in os.environ)
    click.echo(shown if output_format == "text" else shown.encode(errors="replace"), nl=False)
    raise click.exceptions.Exit(exit_status(found.after, sides[1].settings))
