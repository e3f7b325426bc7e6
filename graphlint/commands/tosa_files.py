"""Checking, fixing and lowering a `.tosa` file for a target."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .. import extra
from ..errors import GraphlintError
from ..findings import Finding
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..settings import Settings

if TYPE_CHECKING:
    from ..toolchain.verify.rewrites import Fixed

Progress = Callable[[str], None]


def examine(mirror: Mirror, settings: Settings, report: Report, progress: Progress) -> Fixed:
    extra.require(f"{report.path}: compiling for the target", extra.ETHOS_U)
    from ..toolchain import from_tosa
    from ..toolchain.driver.session import Session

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
    from ..toolchain import from_tosa
    from ..toolchain.driver.session import Session
    from . import measuring

    session = Session(settings, report, True, progress)
    progress("compiling with Vela")
    program = from_tosa.as_program(fixed.mirror, session)
    from_tosa.verify_shipped(program, fixed, session)
    report.figures = measuring.of_lowering(program, report, ())
    return program
