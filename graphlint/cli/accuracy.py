"""`graphlint accuracy`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..commands.accuracy import compare
from . import options
from .console import finish, working


@click.command()
@click.argument("original", metavar="FLOAT", type=options.FILE)
@click.argument("model", type=options.FILE)
@options.inputs
@options.labels
@click.option("--method", default="forward", show_default=True)
@options.min_sqnr
@options.npu(help="Lower a .pt2 for this target first, and measure its .pte.")
@options.jobs
@options.selection
@options.output_format
@options.verbose
def accuracy(
    original: Path, model: Path, inputs: tuple[Path, ...], labels: Path | None, method: str,
    output_format: str, verbose: bool, **given: Any,
) -> None:  # fmt: skip
    """Compare a .pte or a quantized .pt2 with its float original."""
    settings = options.settings_from(model, given | {"drawings": output_format == "html"})
    # A configured target is for other commands: here it would hide what loses the accuracy.
    settings = settings if given["target"] else replace(settings, target=None)
    with working(verbose) as progress:
        report = compare(original, model, inputs, settings, progress, labels, method=method)
    finish(report, settings, output_format)
