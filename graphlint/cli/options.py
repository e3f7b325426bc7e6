"""Options that several commands share. All but `--verbose`, `--config` and the format are settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..backend import targets
from ..commands.config import settings_for
from ..commands.recipes import Recipe
from ..errors import GraphlintError
from ..findings import SEVERITIES
from ..reports import FORMATS
from ..rules import all_rules
from ..settings import QUANTIZATIONS, TUNINGS, Settings

Decorator = Callable[[Any], Any]
FILE = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def completing(choices: Callable[[], Iterable[str]]) -> Callable[..., list[str]]:
    """Completes the last item of a comma-separated list."""

    def complete(_context: Any, _parameter: Any, typed: str) -> list[str]:
        done, comma, last = typed.rpartition(",")
        return [done + comma + choice for choice in choices() if choice.startswith(last)]

    return complete


def _rule_list(name: str, text: str) -> Decorator:
    return click.option(
        name, metavar="RULE,...", multiple=True, shell_complete=completing(all_rules), help=text
    )


def switch(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, help=text)


models = click.argument("models", metavar="[METHOD=]MODEL...", type=FILE, nargs=-1, required=True)
config = click.option("--config", type=FILE, help="Use this configuration file.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show what the toolchain prints.")
output_format = click.option("--output-format", type=click.Choice(FORMATS), default="text")
text_or_json = click.option("--output-format", type=click.Choice(("text", "json")), default="text")
verify_each = switch("--verify-each", "Check the graph after every backend pass.")
no_cache = switch("--no-cache", "Neither read nor keep prices and verdicts on disk.")
jobs = click.option("--jobs", metavar="N", help="Use at most this many cores. [default: all]")
quantize = click.option(
    "--quantize",
    type=click.Choice(QUANTIZATIONS, case_sensitive=False),
    help="How a float model is quantized: 16x8 has int16 activations, w4 int4 weights.",
)
inputs = click.option(
    "--inputs",
    type=FILE,
    multiple=True,
    help="An .npz, .npy or .pt with the inputs of some calls, or a folder of them.",
)
calibrate = click.option(
    "--calibrate",
    type=FILE,
    multiple=True,
    metavar="[METHOD=]DATA",
    help="Quantize a float model first, on the inputs in this .npz, .npy or .pt file, or folder.",
)
metric = click.option(
    "--metric", metavar="FILE.py:FUNCTION", help="Scores one call of --inputs; higher is better."
)
min_sqnr = click.option(
    "--min-sqnr", metavar="DB", help="The least signal-to-noise ratio against the float model."
)
labels = click.option("--labels", type=FILE, help="Each sample's class, as text or an array.")
quantizing = together(
    click.option(
        "--tune", metavar="WHAT,...", multiple=True, shell_complete=completing(lambda: TUNINGS),
        help=f"Fit these to the calibration data: {', '.join(TUNINGS)}.",
    ),
    click.option(
        "--int16", metavar="OPERATOR,...", multiple=True,
        help="Give these operators int16, as a search has printed them.",
    ),
    click.option(
        "--keep-float", metavar="MODULE", multiple=True, help="Leave this module in float, on the CPU."
    ),
)  # fmt: skip
fixing = together(
    switch("--fix", "Make the fixes that keep the results and the calling convention."),
    switch("--unsafe-fixes", "Make the other fixes too. Implies --fix."),
)
selection = together(
    _rule_list("--select", "Run only these rules."),
    _rule_list("--ignore", "Do not run these rules."),
    click.option(
        "--fail-on", type=click.Choice(SEVERITIES), help="The severity that fails. [default: error]"
    ),
    config,
)
npu = partial(click.option, "--target", metavar="NAME", shell_complete=completing(targets))
system = together(
    click.option(
        "--core", metavar="NAME", help="The Cortex-M core, such as cortex-m4. [default: cortex-m55]"
    ),
    click.option("--system-config", metavar="NAME", help="Vela's system configuration."),
    click.option("--memory-mode", metavar="NAME", help="Vela's memory mode, such as Shared_Sram."),
    click.option("--vela-config", metavar="INI", help="The file that defines those two."),
    click.option("--vela-flags", metavar="FLAGS", multiple=True, help="More flags for Vela."),
)
target = together(npu(help="Such as ethos-u85-256, cortex-m or xnnpack."), system)
budgets = together(
    *(
        click.option(
            f"--{what}-budget", metavar="SIZE", help=f"The most {what} memory, such as 512KiB."
        )
        for what in ("sram", "arena", "scratch", "flash")
    ),
    click.option(
        "--optimize",
        type=click.Choice(("cycles", "sram"), case_sensitive=False),
        help="What fixes lower first. [default: SRAM, for at most 2% of the cycles]",
    ),
    no_cache,
    click.option(
        "--kernels", metavar="LIST", help="The runner's CPU kernels, or a file that lists them."
    ),
)


def data_from(options: dict[str, Any]) -> dict[str, Any]:
    """Takes out the options that belong to a recipe, and are no settings."""
    return {key: options.pop(key) for key in ("calibrate", "inputs", "labels", "metric")}


def settings_from(
    path: Path, options: dict[str, Any], needs_target: bool = False, recipe: Recipe | None = None
) -> Settings:
    """Flags that were not given leave the configuration's values alone."""
    given = {key: value for key, value in options.items() if value and key != "config"}
    given |= {"fix": True} if given.get("unsafe_fixes") else {}
    settings = settings_for(path, given, options.get("config"), recipe)
    if needs_target and not settings.target:
        raise GraphlintError(
            "name the NPU or back end with --target, such as --target ethos-u85-256"
        )
    return settings
