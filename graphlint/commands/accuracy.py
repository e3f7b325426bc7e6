"""Accuracy from files, and calibration data from files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from .. import extra
from ..analysis.quantization import is_quantized
from ..engine.examine import examine
from ..engine.ledger import Ledger
from ..errors import GraphlintError, first_line
from ..formats import reading
from ..reports.report import Report
from ..rules import Context, Event
from ..rules.accuracy import Measurer
from ..settings import Settings
from .tasks import Progress, load


def load_one(path: Path, progress: Progress, needs: tuple[str, ...] = extra.TORCH) -> Any:
    program, *others = load(path, progress, needs).values()
    if others:
        raise GraphlintError(f"{path}: holds several programs; save the one to use on its own")
    return program


def require_float(path: Path, advice: str) -> None:
    if any(
        mirror.stage == "export" and is_quantized(mirror) for mirror in reading.read(path).mirrors
    ):
        raise GraphlintError(f"{path}: it is quantized already; {advice}")


def calls_in(paths: Sequence[Path], program: Any) -> Iterator[list[Any]]:
    """Each call's tensors, in the program's order."""
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.samples import as_tensors
    from .samples import Samples

    return as_tensors(Samples(paths, mirror_of(program).user_inputs), program)


def calibration_calls(
    paths: Sequence[Path], program: Any, progress: Progress
) -> Iterator[list[Any]]:
    from ..toolchain.samples import with_constants

    for number, call in enumerate(calls_in(paths, program), 1):
        if number.bit_count() == 1:
            progress(f"calibrating on call {number}")
        yield with_constants(call, program)


def compare(
    float_path: Path, path: Path, inputs: Sequence[Path], settings: Settings, progress: Progress
) -> Report:
    require_float(float_path, "the float model comes first")
    programs = [load_one(file, progress) for file in (float_path, path)]
    from ..toolchain.accuracy.study import MEASURED_CALLS, Original, Study
    from ..toolchain.fx.execution import saved_inputs
    from ..toolchain.fx.reader import mirror_of

    before, after = map(mirror_of, programs)
    sides = [
        [n.type for n in (*m.user_inputs, *(n for _, s, n in m.slots if not s.is_mutation))]
        for m in (before, after)
    ]
    if sides[0] != sides[1]:
        raise GraphlintError(
            f"{path}: its inputs and outputs are {', '.join(sides[1])}, and {float_path}'s {', '.join(sides[0])}"
        )
    example = [list(saved.values()) for saved in filter(None, [saved_inputs(before)])]
    calls = list(islice(calls_in(inputs, programs[0]), 8 * MEASURED_CALLS)) or example
    if not calls:
        raise GraphlintError(f"{float_path}: it has no example input; give some with --inputs")
    progress("comparing the quantized model with the float one")
    try:
        study = Study(Original(before, calls, len(calls)), after)
        quality = study.quality
    except (RuntimeError, IndexError) as error:
        raise GraphlintError(
            f"{path}: the models do not run on these inputs ({first_line(error)})"
        ) from error
    if quality is None:
        raise GraphlintError(f"{float_path}: no output is a float tensor other than zero")
    report = Report(path=str(path), stages=["export"], accuracy=quality)
    context = Context(settings, event=Event.COMPARED, before=before).having(
        Measurer(lambda _: study)
    )
    Ledger(report).record(examine(after, context).findings)
    if not inputs:
        report.remarks.append("That is on the saved example alone; --inputs takes real data.")
    if settings.drawings:
        report._drawings["accuracy"] = study.profile()
    return report
