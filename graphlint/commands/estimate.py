"""What a model would take on one NPU, stock and fixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..analysis.quantization import is_quantized
from ..errors import GraphlintError
from ..formats import reading
from ..formats.pte import read_pte
from ..ir.mirror import Mirror, Node
from ..ir.operators import LOOKUPS
from ..reports.report import Report
from ..settings import Settings
from ..target import NPUS
from . import methods, tasks, tosa_files
from .recipes import Named

VERSION = 1
_COSTLIEST = 5


def estimate(
    files: Sequence[Named], settings: Settings, progress: tasks.Progress
) -> dict[str, Any]:
    path = files[0][1]
    artifact, report = reading.read(path), Report(path=str(path))
    is_float = artifact.kind == "pt2" and not any(map(is_quantized, artifact.mirrors))
    # Only an NPU cannot do without integers.
    is_float &= settings.target in NPUS or settings.quantize is not None
    settings = replace(settings, fix=True, min_sqnr=settings.min_sqnr if is_float else None)
    settings = replace(settings, max_drop=None, tune=(), int16=())
    if artifact.kind == "tosa":
        program = tosa_files.lower(path, artifact.mirrors[0], settings, report, progress)
    else:
        programs = methods.load(files, progress)
        calls = [(n, _example(path, p)) for n, p in programs.items()] if is_float else None
        program = tasks.lower(programs, settings, report, progress, True, calibration=calls)
    shipped = [m for m in read_pte(program) if m.nodes] if program else []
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
        "delegates": sum(len(m.plan.delegates) for m in shipped if m.plan)
        or len(figures.get("prices", ())),
        "file": program and len(program),
        "methods": {method.name: _counts(method) for method in shipped},
        "left": [
            {"rule": f.rule, "severity": f.severity, "message": f.message}
            for f in report.findings
            if not f.fixed and (f.severity == "error" or f.stage == "edge")
        ],
    }


def _counts(method: Mirror) -> dict[str, Any]:
    """What one call takes on either side, with each branch and loop counted once."""
    from ..ethosu.counts import count
    from ..ethosu.decoder import decode

    kernels = [n for n in method.nodes if n.marks.kernel and "executorch_prim" not in n.target]
    streams = [count(decode(node.blob.commands)) for node in method.nodes if node.blob]

    def moved(node: Node) -> int:
        """A lookup and a write in place touch only their rows."""
        operands = [operand.bytes for operand in method.operands(node)]
        if node.op in ("copy_", "index_put_"):
            return 2 * operands[-1]
        return node.bytes + (node.bytes if node.op in LOOKUPS else sum(operands))

    return {
        "arena": method.plan and method.plan.arena,
        "cpu_operators": dict(Counter(node.op for node in kernels).most_common()),
        "cpu_bytes": sum(map(moved, kernels)),
        "npu_operations": sum(stream.operations for stream in streams),
        "npu_bytes": sum(stream.bytes_moved for stream in streams),
    }


def _example(path: Path, program: Any) -> list[Any]:
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.fx.seeded import saved_inputs
    from ..toolchain.samples import with_constants

    if not (saved := saved_inputs(mirror_of(program))):
        raise GraphlintError(f"{path}: a float model must have an example input")
    return with_constants(list(saved.values()), program)
