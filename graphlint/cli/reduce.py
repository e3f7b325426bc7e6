"""`graphlint reduce`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .. import extra
from ..commands import tasks
from ..commands.outputs import require_free, require_own_script
from ..errors import GraphlintError
from ..reports.plain import printable
from ..rules import all_rules, find_rule
from . import options
from .console import working


@click.command()
@click.argument("model", type=options.FILE)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    help="The small .pt2; the script goes beside it. [default: MODEL.reduced.pt2]",
)
@click.option(
    "--rule",
    metavar="RULE",
    shell_complete=options.completing(all_rules),
    help="The finding to keep. [default: the first error]",
)
@click.option(
    "--command", help="Keep this shell command failing instead; {} stands for the candidate .pt2."
)
@options.switch("--verify", "Look for a result mismatch on more inputs.")
@options.switch("--keep-weights", "Put the model's own weights in the results, not random ones.")
@click.option(
    "--time-limit", type=click.FloatRange(0), default=1200, show_default=True, help="Seconds."
)
@options.target
@click.option("--ignore", metavar="RULE,...", multiple=True, help="Do not run these rules.")
@options.config
@options.verbose
def reduce(
    model: Path, output: Path | None, rule: str | None, command: str | None, keep_weights: bool,
    time_limit: float, verbose: bool, **given: Any,
) -> None:  # fmt: skip
    """Shrink a .pt2 while it keeps its finding, crash or mismatch.

    The best result so far is on disk at all times, so Ctrl-C loses nothing.
    """
    settings = options.settings_from(model, given)
    rule = rule and find_rule(rule).name
    output = output or model.with_suffix(".reduced.pt2")
    if (
        model.resolve() in (output.resolve(), output.with_suffix(".py").resolve())
        or output.suffix == ".py"
    ):
        raise GraphlintError(f"{output}: the output must be another .pt2 file")
    require_free(output, [model], settings)
    require_own_script(output.with_suffix(".py"))
    with working(verbose) as progress:
        program, *others = tasks.load(
            model, progress, extra.ETHOS_U if settings.target else extra.TORCH
        ).values()
        if others:
            raise GraphlintError(
                f"{model}: holds several programs; save the one that fails on its own"
            )
        from ..commands.reduce import reduce_program

        try:
            description = reduce_program(
                program, settings, output, rule, command, keep_weights, time_limit, progress
            )
        except GraphlintError as error:
            raise GraphlintError(f"{model}: {error}") from error
    click.echo(printable(description, keep_lines=True))
