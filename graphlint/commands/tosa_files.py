"""Checking, fixing and lowering a `.tosa` file for a target."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .. import extra
from ..errors import GraphlintError
from ..findings import Finding
from ..formats.pte import read_pte
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..settings import Settings

if TYPE_CHECKING:
    from ..toolchain.rewrites import Fixed

Progress = Callable[[str], None]


def examine(mirror: Mirror, settings: Settings, report: Report, progress: Progress) -> Fixed:
    extra.require(f"{report.path}: compiling for the target", extra.ETHOS_U)
    from ..toolchain import from_tosa
    from ..toolchain.session import Session

    return from_tosa.examined(mirror, Session(settings, report, True, progress))


def lower(
    path: Path, mirror: Mirror, settings: Settings, report: Report, progress: Progress,
    tolerated: Callable[[Finding], bool] = lambda _: False,
) -> bytes | None:  # fmt: skip
    fixed = examine(mirror, settings, report, progress)
    if not all(map(tolerated, report.errors)):
        return None
    if not report.after:
        raise GraphlintError(f"{path}: Vela cannot compile it")
    from ..ethosu.footprint import footprint
    from ..toolchain import from_tosa
    from ..toolchain.session import Session

    session = Session(settings, report, True, progress)
    progress("compiling with Vela")
    program = from_tosa.as_program(fixed.mirror, session)
    for method in read_pte(program):
        assert method.plan
        report.memory = footprint(method.plan)
        session.examine(method, session.context(for_npu=True))
        for blob in filter(None, (delegate.blob for delegate in method.plan.delegates)):
            from_tosa.verify_shipped(blob, fixed, session)
    return program
