"""`graphlint simulate`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import atomic
from ..errors import GraphlintError
from ..reports.plain import printable
from . import options


@click.command()
@click.argument("model", type=options.FILE)
@click.option(
    "--inputs",
    type=options.FILE,
    multiple=True,
    help="An .npz or .npy with one call's inputs; repeat for more calls.",
)
@click.option(
    "-o", "--output", type=options.FILE, help="Write the last call's outputs to this .npz."
)
@click.option(
    "--expect", type=options.FILE, help="Compare the last call's outputs with this .npz or .npy."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-5,
    show_default=True,
    help="The largest difference that passes.",
)
@click.option("--method", default="forward", show_default=True)
def simulate(
    model: Path, inputs: tuple[Path, ...], output: Path | None, expect: Path | None,
    tolerance: float, method: str,
) -> None:  # fmt: skip
    """Run a .pte on this machine. Without --inputs, a .bpte runs its own test cases."""
    from ..commands.simulate import Simulator, briefly, bundled_cases
    from ..formats.arrays import packed, read_arrays
    from ..formats.bundle import Case
    from ..ir.difference import differences

    if output and any(output.resolve() == path.resolve() for path in (model, *inputs)):
        raise GraphlintError(
            f"{output}: the output must be another file than the model and its inputs"
        )
    cases = [Case(method, list(read_arrays(path).values()), []) for path in inputs]
    expected = list(read_arrays(expect).values()) if expect else []
    simulator, failed = Simulator(model), False
    cases = cases or bundled_cases(simulator) or [Case(method, [], [])]
    cases[-1] = cases[-1]._replace(expected=expected or cases[-1].expected)
    for number, case in enumerate(cases):
        outputs = simulator.run(*case.inputs, method=case.method)
        lead = printable(f"{case.method}, call {number + 1}: ") if len(cases) > 1 else ""
        lines = [f"output {slot}  {briefly(value)}" for slot, value in enumerate(outputs)]
        if case.expected:
            problems = list(differences(case.expected, outputs, tolerance))
            lines += problems or ["The outputs match the expected ones."]
            failed |= bool(problems)
        click.echo("\n".join(lead + line for line in lines))
    if output:
        atomic.write(output, packed(outputs))
    raise click.exceptions.Exit(int(failed))
