"""Accuracy from files, and calibration data from files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from .. import extra
from ..analysis.quantization import is_quantized
from ..analysis.state import mutated_buffers
from ..engine.examine import examine
from ..engine.ledger import Ledger
from ..errors import GraphlintError, first_line
from ..formats import reading
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..rules import Context, Event
from ..rules.accuracy import Measurer
from ..rules.services import ShippedQuality
from ..settings import Settings
from . import tasks
from .tasks import Progress, load

_STUDIED_CALLS = 64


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


def compare(
    original: Any, other: Any, inputs: Any, settings: Settings, progress: Progress,
    labels: Any = None, metric: Any = None, method: str = "forward",
) -> Report:  # fmt: skip
    """Each model is a path or a live object, and `inputs` are paths or calls."""
    extra.require("measuring accuracy", extra.TORCH)
    from ..analysis.scoring import Scorer
    from ..analysis.tally import Tally
    from ..toolchain.accuracy.parts import joined_parts
    from ..toolchain.accuracy.selections import deciding
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.samples import as_chooser, calls_of
    from .evaluation import evaluate
    from .labels import labels_in

    report = Report(path=str(other) if isinstance(other, Path) else None, stages=["export"])
    if isinstance(original, Path):
        require_float(original, "the float model comes first")
        original = load_one(original, progress)
    calls = calls_of(inputs) if inputs is not None and not _are_paths(inputs) else None
    calls = _samples(original, inputs or (), report) if calls is None else calls
    scorer = Scorer(labels_in(labels) if isinstance(labels, Path) else labels, metric)
    if isinstance(other, Path) and reading.read(other).kind == "pt2":
        other = load_one(other, progress)
    if settings.target and not isinstance(other, Path | bytes):
        given = replace(settings, min_sqnr=None, max_drop=None)
        if (other := tasks.lower({method: other}, given, report, progress)) is None:
            return report
    is_shipped = isinstance(other, Path | bytes)
    model, has_state = _shipped(other, method, settings) if is_shipped else _quantized(other)
    parts = joined_parts(mirror_of(original)) if hasattr(original, "graph") else {}
    try:
        floats, tally = (as_chooser(original), as_chooser(original)), Tally(has_state)
        evaluate(*floats, model, calls, tally, scorer, progress, parts)
        report.scores = scorer.scores()
    except GraphlintError as error:
        names = report.path or "", *map(str, inputs if _are_paths(inputs) else ())
        is_named = str(error).startswith(names)
        raise GraphlintError(error if is_named else f"{report.path}: {error}") from error
    if tally.quality is None:
        raise GraphlintError(
            f"{report.path or 'the model'}: no output is a float tensor other than zero"
        )
    report.accuracy = replace(tally.quality, shipped=is_shipped, method=method)
    if hasattr(original, "graph_signature") and deciding(mirror_of(original)):
        report.unchecked["boolean and integer outputs"] = (
            "only a lowering measures what decides them"
        )
    if settings.drawings:
        report._drawings |= tally.drawings()
    _explain(original, None if is_shipped else other, calls, settings, report)
    return report


def _are_paths(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple) and all(isinstance(path, Path) for path in inputs)


def _samples(original: Any, paths: Sequence[Path], report: Report) -> Any:
    from ..toolchain.fx.execution import as_array
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.fx.seeded import saved_inputs
    from .samples import Samples

    if not hasattr(original, "graph_signature"):
        raise GraphlintError("with a module as the float model, give the inputs as tensors")
    if paths:
        return Samples(paths, mirror_of(original).user_inputs)
    if not (saved := saved_inputs(mirror_of(original))):
        raise GraphlintError("the float model has no example input; give some with --inputs")
    report.remarks.append("That is on the saved example alone; --inputs takes real data.")
    return [list(map(as_array, saved.values()))]


def _shipped(program: Path | bytes, method: str, settings: Settings) -> tuple[Any, bool]:
    from .evaluation import in_child_processes
    from .simulate import Simulator

    has_state = bool(Simulator(program).state(method))
    return in_child_processes(program, method, 1 if has_state else settings.jobs), has_state


def _quantized(program: Any) -> tuple[Any, bool]:
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.samples import as_chooser

    run = as_chooser(program)

    def model(calls: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        try:
            yield from ((call, run(call)) for call in calls)
        except (RuntimeError, IndexError) as error:
            raise GraphlintError(
                f"it does not run on these inputs ({first_line(error)})"
            ) from error

    return model, bool(mutated_buffers(mirror_of(program)))


def _explain(original: Any, quantized: Any, calls: Any, settings: Settings, report: Report) -> None:
    """Only a quantized program shows which of its tensors lose the accuracy."""
    from ..toolchain.accuracy.study import Original, Study
    from ..toolchain.fx.reader import mirror_of
    from ..toolchain.samples import as_tensors

    assert report.accuracy
    graph = Mirror("export", "aten", [], (), (), ())
    context = Context(settings, event=Event.SHIPPED).having(ShippedQuality(report.accuracy))
    if quantized is not None and hasattr(original, "graph_signature") and hasattr(calls, "__len__"):
        before, graph = mirror_of(original), mirror_of(quantized)
        first = list(as_tensors(islice(calls, _STUDIED_CALLS), original))
        study = Study(Original(before, first), graph)
        context = replace(context, event=Event.COMPARED, before=before).having(
            Measurer(lambda _: study)
        )
        report._drawings |= {"accuracy": study.profile()} if settings.drawings else {}
    Ledger(report).record(examine(graph, context).findings)
