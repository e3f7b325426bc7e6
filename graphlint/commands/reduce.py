"""Shrinking a program while it keeps failing in the same way."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import atomic
from ..analysis.shrinking import without_runs
from ..compat import files
from ..errors import GraphlintError
from ..ir.mirror import Mirror
from ..reports.plain import counted
from ..settings import Settings
from ..toolchain.fx.reader import mirror_of
from ..toolchain.reduce.cutting import Cutter, operators
from ..toolchain.reduce.script import as_script
from .symptoms import Symptom, command_symptom, finding_symptom


class _OutOfTime(Exception):
    pass


def reduce_program(
    program: Any, settings: Settings, output: Path, rule: str | None, command: str | None,
    keep_weights: bool, time_limit: float, progress: Callable[[str], None],
) -> str:  # fmt: skip
    """Write the smallest failing program that was found, and its script. Gives a summary."""
    deadline = time.monotonic() + time_limit
    progress("reproducing the failure")
    symptom = (
        command_symptom(command, program, deadline)
        if command
        else finding_symptom(program, settings, rule)
    )
    search = _Search(
        mirror_of(program), symptom, settings, output, keep_weights, deadline, progress
    )
    start, ending = len(operators(search.best)), ""
    try:
        search.run()
    except _OutOfTime:
        ending = " The time limit ended the search."
    except KeyboardInterrupt:
        ending = " The search was interrupted."
    if not search.saved:
        lacking = "" if keep_weights else " with random weights; --keep-weights may help"
        raise GraphlintError(f"no smaller program was seen to fail{lacking}.{ending}")
    weights = "the model's own weights" if keep_weights else "random weights"
    return (
        f"Reduced {counted(start, 'operator')} to {len(operators(search.best))}, Q/DQ aside, "
        f"keeping {symptom.description}.{ending}\n"
        f"Wrote {output} and {output.with_suffix('.py')}, with {weights}.{search.for_vela}"
    )


class _Search:
    def __init__(
        self, whole: Mirror, symptom: Symptom, settings: Settings, output: Path, keep_weights: bool,
        deadline: float, progress: Callable[[str], None],
    ) -> None:  # fmt: skip
        self.best, self.symptom, self.settings, self.output = whole, symptom, settings, output
        self.deadline, self.progress = deadline, progress
        self.cutter = Cutter(whole, keep_weights)
        self.kept = self.cutter.units
        self.tried: set[tuple[str, ...]] = set()
        self.saved, self.for_vela = False, ""

    def run(self) -> None:
        self.start_near_the_finding()
        without_runs(self.kept, self.fails)
        if not self.saved:
            self.fails(self.kept)

    def start_near_the_finding(self) -> None:
        """Small candidates lower in seconds, so windows around the finding's line come first."""
        source = self.symptom.source
        centre = next(
            (i for i, name in enumerate(self.kept) if source and self.best[name].source == source),
            None,
        )
        reach = 4
        while centre is not None and reach < len(self.kept) // 4:
            if self.fails(self.kept[max(centre - reach, 0) : centre + reach]):
                return
            reach *= 3

    def fails(self, units: list[str]) -> bool:
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        if not units or tuple(units) in self.tried:
            return False
        self.tried.add(tuple(units))
        self.progress(f"trying {len(units)} operators; the best so far has {len(self.kept)}")
        candidate = self.cutter.cut(units)
        if candidate is None or not self.symptom.shows_in(candidate):
            return False
        self.kept, self.best = units, mirror_of(candidate)
        self.save(candidate)
        return True

    def save(self, program: Any) -> None:
        script = as_script(self.best, self.settings, self.symptom.description, self.cutter.recipes)
        atomic.write(self.output, files.saved(program))
        atomic.write(self.output.with_suffix(".py"), script.encode())
        self.saved = True
        if self.symptom.sightings and (evidence := self.symptom.sightings[-1]._evidence):
            graph, runner = self.output.with_suffix(".tosa"), self.output.with_suffix(".sh")
            command = shlex.join(["vela", *evidence[1], graph.name])
            atomic.write(graph, evidence[0])
            atomic.write(runner, f"{command}\n".encode())
            self.for_vela = f"\nFor a report to Vela, wrote {graph} and {runner}: {command}"
