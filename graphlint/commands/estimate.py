"""What a model would take on one NPU, stock and fixed."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .. import extra
from ..analysis.quantization import is_quantized
from ..errors import GraphlintError
from ..formats import reading
from ..reports.report import Report
from ..settings import Settings
from . import tasks, tosa_files

VERSION = 1
_COSTLIEST = 5


def estimate(path: Path, settings: Settings, progress: tasks.Progress) -> dict[str, Any]:
    artifact, report = reading.read(path), Report(path=str(path))
    is_float = artifact.kind == "pt2" and not any(map(is_quantized, artifact.mirrors))
    settings = replace(settings, fix=True, min_sqnr=settings.min_sqnr if is_float else None)
    if artifact.kind == "tosa":
        tosa_files.lower(path, artifact.mirrors[0], settings, report, progress)
    else:
        programs = tasks.load(path, progress, extra.ETHOS_U)
        calls = [_example(path, programs)] if is_float else None
        tasks.lower(programs, settings, report, progress, keep_going=True, calibration=calls)
    from ..engine.figures import stream_counts

    figures = report._drawings
    row: dict[str, Any] = {"target": settings.target, "quantized_on_example": is_float}
    for side, price, counts in zip(
        ("stock", "fixed"), (report.before, report.after), stream_counts(report) or (None, None)
    ):
        row[side] = price and asdict(price) | {
            "milliseconds": 1000 * price.cycles / figures["hertz"],
            "stream": counts,
        }
    layers = sorted(figures.get("cycles", {}).items(), key=lambda pair: -pair[1][1])
    return row | {
        "hertz": figures.get("hertz"),
        "memory": report.memory and asdict(report.memory) | {"sram": report.memory.sram},
        "costliest": [
            {"module": module, "stock": stock, "fixed": fixed}
            for module, (stock, fixed) in layers[:_COSTLIEST]
        ],
        "peak": figures.get("peak"),
        "delegates": len(figures.get("prices", ())),
        "left": [
            {"rule": f.rule, "severity": f.severity, "message": f.message}
            for f in report.findings
            if not f.fixed and (f.severity == "error" or f.stage == "edge")
        ],
    }


def _example(path: Path, programs: dict[str, Any]) -> list[Any]:
    from ..toolchain.fx.execution import saved_inputs
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.samples import with_constants

    program, *others = programs.values()
    if others or not (saved := saved_inputs(mirror_of(program))):
        raise GraphlintError(f"{path}: a float model must be one program with an example input")
    return with_constants(list(saved.values()), program)
