"""`graphlint estimate`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..commands import estimate as estimating
from ..commands.recipes import named
from ..findings import Memory
from ..reports.plain import counted, in_bytes, printable
from ..reports.text import memory_lines
from ..target import NPUS
from . import options
from .console import working

_USUAL_TARGETS = "ethos-u55-128", "ethos-u85-256"
#: The figures are those of `benchmarks/micro.py`.
_CAVEAT = (
    "In published results for MLPerf Tiny, an Ethos-U55 board took 1.0 to 1.6 times Vela's cycles for Sram_Only.\n"
    "Cycles and times are Vela's estimates, not a board's."
)


@click.command()
@options.models
@options.npu("targets", multiple=True, help="Once for each target. [default: a U55 and a U85]")
@options.system
@options.quantize
@options.switch("--unsafe-fixes", "Count the unsafe fixes too.")
@options.budgets
@options.jobs
@options.config
@options.text_or_json
@options.verbose
def estimate(
    models: tuple[Path, ...],
    targets: tuple[str, ...],
    output_format: str,
    verbose: bool,
    **given: Any,
) -> None:
    """Estimate the cycles, time and memory of a .pt2 or .tosa, stock and fixed."""
    files = list(map(named, models))
    model = files[0][1]
    configured = options.settings_from(model, given).target
    targets = targets or ((configured,) if configured else _USUAL_TARGETS)
    chosen = [options.settings_from(model, given | {"target": target}) for target in targets]
    with working(verbose) as progress:
        rows = [estimating.estimate(files, settings, progress) for settings in chosen]
    if output_format == "json":
        document = {"version": estimating.VERSION, "path": str(model), "targets": rows}
        click.echo(json.dumps(document, indent=2))
    else:
        lines = [printable(line) for row in rows for line in (*_lines(row), "")]
        if rows[0]["quantized_on_example"]:
            lines.append("A float model, quantized on its example input for these figures alone.")
        click.echo("\n".join(lines + [_CAVEAT] * any(row["fixed"] for row in rows)).rstrip())
    has_errors = any(f["severity"] == "error" for row in rows for f in row["left"])
    raise click.exceptions.Exit(int(has_errors or not all(map(_is_built, rows))))


def _is_built(row: dict[str, Any]) -> bool:
    return bool(row["fixed" if row["target"] in NPUS else "file"])


def _shares(name: str, counts: dict[str, Any]) -> Iterator[str]:
    operators, lead = counts["cpu_operators"], "" if name == "forward" else f"{name}: "
    listed = ", ".join(f"{count} {operator}" for operator, count in list(operators.items())[:6])
    cpu = f"{counted(sum(operators.values()), 'operator')} and {in_bytes(counts['cpu_bytes'])}"
    npu = f"{counted(counts['npu_operations'], 'operation')} and {in_bytes(counts['npu_bytes'])}"
    yield f"  {lead}On the CPU, for each inference and not in the cycles: {cpu} moved{f' ({listed})' * bool(listed)}."
    if counts["npu_operations"]:
        yield f"  {lead}On the NPU: {npu} moved."
    if counts["cpu_bytes"] > counts["npu_bytes"] > 0:
        yield f"  {lead}The CPU moves more bytes than the NPU, so the cycles above are not its speed."


def _lines(row: dict[str, Any]) -> Iterator[str]:
    if row["target"] not in NPUS and row["file"]:
        arena = in_bytes(max((counts["arena"] for counts in row["methods"].values()), default=0))
        sizes = f"an arena of {arena}, a file of {in_bytes(row['file'])}"
        yield f"{row['target']}: {counted(row['delegates'], 'delegate')}, {sizes}"
    elif not row["fixed"]:
        yield f"{row['target']}: nothing was compiled for the NPU"
    else:
        yield f"{row['target']} at {row['hertz'] / 1e6:g} MHz, {counted(row['delegates'], 'delegate')}"
        sides = [row[side] | (row[side]["stream"] or {}) for side in ("stock", "fixed")]
        yield f"  {'':<14}{'stock':>15}{'fixed':>15}"
        for label, key, shown in (
            ("cycles", "cycles", "{:,}".format), ("milliseconds", "milliseconds", "{:.3f}".format),
            ("NPU's SRAM", "sram", in_bytes), ("NPU's flash", "flash", in_bytes),
            ("operations", "operations", "{:,}".format), ("MACs", "macs", "{:,}".format),
            ("bytes moved", "bytes_moved", "{:,}".format),
        ):  # fmt: skip
            if all(key in side for side in sides):
                yield f"  {label:<14}" + "".join(f"{shown(side[key]):>15}" for side in sides)
        yield "  Slowest layers, in cycles:"
        for layer in row["costliest"]:
            yield f"  {'':<14}{layer['stock']:>15,}{layer['fixed']:>15,}  {layer['module'] or '(forward itself)'}"
        yield f"  SRAM peaks at {row['peak']}."
    for name, counts in row["methods"].items():
        yield from _shares(name, counts)
    if memory := row["memory"]:
        parts = {key: value for key, value in memory.items() if key != "sram"}
        yield from (f"  {line}" for line in memory_lines(Memory(**parts)))
    yield from (f"  {f['severity']}[{f['rule']}]: {f['message']}" for f in row["left"])
