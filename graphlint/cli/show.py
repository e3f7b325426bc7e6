"""`graphlint inspect`, `explain` and `rules`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ..analysis.verifier import is_sound
from ..commands import inspection
from ..errors import GraphlintError
from ..formats import reading
from ..reports import json_report, text
from ..reports.plain import printable
from ..rules import all_rules, find_rule
from . import options


def _echo_json(**fields: Any) -> None:
    click.echo(json.dumps({"version": json_report.VERSION, **fields}, indent=2))


@click.command()
@click.argument("file", type=options.FILE)
@options.switch("--commands", "List each Ethos-U delegate's operations too.")
@options.switch("--firmware", "Measure a .tflite's arena on TFLite Micro's firmware.")
@options.text_or_json
def inspect(file: Path, commands: bool, firmware: bool, output_format: str) -> None:
    """Show a file's methods, inputs, outputs, delegates, kernels and memory."""
    artifact = reading.read(file)
    if not all(map(is_sound, artifact.mirrors)):
        raise GraphlintError(f"{file}: its graph is malformed; `graphlint check` says how")
    methods = inspection.describe_all(artifact.mirrors, commands)
    pools = inspection.pools_in(file, firmware) if artifact.kind in ("pte", "tflite") else {}
    if output_format == "json":
        described = {name or "model": asdict(own) for name, own in pools.items()}
        _echo_json(path=str(file), format=artifact.kind, methods=methods, pools=described)
        return
    for line in (
        line
        for method in methods
        if not method.get("describes")
        for line in inspection.as_lines(method)
    ):
        click.echo(printable(line))
    for name, own in pools.items():
        click.echo("\n".join([f"For {printable(name)}:"] * (len(pools) > 1) + text.pool_lines(own)))


@click.command()
@click.argument("rule", shell_complete=options.completing(all_rules))
def explain(rule: str) -> None:
    """Explain a rule."""
    found = find_rule(rule.lower())
    stages = f"\n\nStages: {', '.join(found.stages)}" if found.stages else ""
    click.echo(f"{click.style(found.name, bold=True)}\n\n{found.documentation}{stages}")


@click.command()
@options.text_or_json
def rules(output_format: str) -> None:
    """List the rules."""
    if output_format == "json":
        _echo_json(
            rules=[
                {"name": r.name, "summary": r.summary, "stages": r.stages}
                for r in all_rules().values()
            ]
        )
        return
    width = max(map(len, all_rules()), default=0)
    for rule in all_rules().values():
        click.echo(f"{rule.name:<{width}}  {rule.summary}")
