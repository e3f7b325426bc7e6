"""`graphlint accuracy`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..commands.accuracy import compare
from . import options
from .console import finish, working


@click.command()
@click.argument("original", metavar="FLOAT", type=options.FILE)
@click.argument("quantized", type=options.FILE)
@options.inputs
@options.min_sqnr
@options.selection
@options.output_format
@options.verbose
def accuracy(
    original: Path, quantized: Path, inputs: tuple[Path, ...], output_format: str, verbose: bool,
    **given: Any,
) -> None:  # fmt: skip
    """Compare a quantized .pt2 with its float original, and find what loses accuracy."""
    settings = options.settings_from(quantized, given | {"drawings": output_format == "html"})
    with working(verbose) as progress:
        report = compare(original, quantized, inputs, settings, progress)
    finish(report, settings, output_format)
