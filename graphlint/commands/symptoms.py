"""The failure that a reduced program must still have."""

from __future__ import annotations

import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..compat import files
from ..engine.find import explains
from ..errors import GraphlintError, ToolFailed
from ..findings import Finding
from ..ir.source import Source
from ..reports.report import Report
from ..rules import all_rules
from ..rules.failures import Unexplained
from ..settings import Settings
from ..toolchain.fx.reader import mirror_of
from . import tasks

_SHELL_CANNOT_RUN = (126, 127)
_SHORTEST_WAIT = 10.0


@dataclass(frozen=True)
class Symptom:
    description: str
    shows_in: Callable[[Any], bool]
    source: Source | None = None
    #: The finding in each program that has shown it.
    sightings: list[Finding] = field(default_factory=list)


def finding_symptom(program: Any, settings: Settings, rule: str | None) -> Symptom:
    def findings(candidate: Any, chosen: Settings) -> list[Finding]:
        report = Report()
        if chosen.target:
            tasks.check_lowering({"forward": candidate}, chosen, report)
        else:
            tasks.examine_all([mirror_of(candidate)], chosen, report)
        return report.findings

    if rule not in all_rules() or not all_rules()[rule].cost:
        costs = tuple(name for name, known in all_rules().items() if known.cost)
        settings = replace(settings, ignore=settings.ignore + costs)
    found = findings(program, settings)
    wanted = next((f for f in found if (f.rule == rule if rule else f.severity == "error")), None)
    if wanted is None:
        hint = "" if settings.target else "; --target looks at the lowering too"
        raise GraphlintError(f"there is no {rule or 'error'} to keep{hint}")
    same, sightings = _signature(wanted), list[Finding]()

    def shows_in(candidate: Any) -> bool:
        again = [
            finding for finding in findings(candidate, settings) if _signature(finding) == same
        ]
        sightings.extend(again[:1])
        return bool(again)

    return Symptom(f"{wanted.rule}: {wanted.message}", shows_in, wanted.source, sightings)


def _signature(finding: Finding) -> tuple[str, ...]:
    """A crash must stay the same crash, though its node names and sizes change."""
    is_crash = explains(finding.rule, Unexplained, ToolFailed)
    wording = re.sub(r"\w*\d\w*", "", finding.message)[:100] if is_crash else ""
    return finding.rule, finding.severity, wording


def command_symptom(command: str, program: Any, deadline: float) -> Symptom:
    def status(candidate: Any) -> int | None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "candidate.pt2")).write_bytes(files.saved(candidate))
            line = (command if "{}" in command else command + " {}").replace(
                "{}", shlex.quote(str(path))
            )
            try:
                wait = max(deadline - time.monotonic(), _SHORTEST_WAIT)
                return subprocess.run(
                    line, shell=True, stdin=subprocess.DEVNULL, timeout=wait
                ).returncode
            except subprocess.TimeoutExpired:
                return None

    failure = status(program)
    if not failure or failure in _SHELL_CANNOT_RUN:
        outcome = {None: "does not finish in time", 0: "succeeds"}.get(failure, "cannot be run")
        raise GraphlintError(
            f"the command {outcome} on the whole model, so there is no failure to keep"
        )
    return Symptom(f"exit status {failure}", lambda candidate: status(candidate) == failure)
