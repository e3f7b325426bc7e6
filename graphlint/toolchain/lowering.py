"""The lowering that graphlint's own commands run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import torch
from torch.export import ExportedProgram

from ..analysis.state import mutated_buffers
from ..backend import for_target
from ..compat.edge import edge_config
from ..compat.quantizer import convert_pt2e, prepare_pt2e
from ..engine.ledger import Ledger
from ..reports.report import LintError
from ..rules import Event
from ..rules.accuracy import POOR_SQNR, Goal
from .driver.session import Session
from .fx.proof import identical
from .fx.reader import mirror_of
from .fx.sharing import are_one_model
from .guard import opened
from .pipeline import Pipeline
from .trials.quantizing import NamedCall, quantized


def lower(
    programs: Mapping[str, ExportedProgram],
    session: Session,
    calibration: Iterable[NamedCall] | None = None,
) -> bytes | None:
    """The `.pte` for the session's target, or None at an error. With `calibration`, it quantizes first."""
    _tie_state(programs)
    settings, backend = session.settings, for_target(session.settings.target)
    session.partitioners = partial(backend.partitioners, settings)
    with contextlib.suppress(LintError), opened(session) as pipeline:
        if calibration is not None:
            with _on_one_thread():
                programs = quantized(
                    programs, calibration, lambda: backend.quantizer(settings),
                    partial(pipeline.prepare, Event.QUANTIZING, prepare_pt2e),
                    partial(pipeline.convert, convert_pt2e),
                )  # fmt: skip
            if program := _lowered_already(programs, pipeline):
                return program
        return pipeline.ship(
            programs,
            transform_passes=backend.passes(settings, list(programs.values())) or None,
            partitioner={name: backend.partitioners(settings) for name in programs},
            compile_config=backend.edge_config() or edge_config(),
        )[1]
    return None


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    """torch's sums round by the number of threads, so the scales would depend on the machine's cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _lowered_already(programs: Mapping[str, ExportedProgram], pipeline: Pipeline) -> bytes | None:
    """A search for accuracy has lowered what it chose. Only a `.pte` that misses no goal is taken over."""
    session, study = pipeline.session, pipeline.joins.converted[-1].study
    if list(programs) != ["forward"] or not study or study not in session.finished:
        return None
    ledger, program = session.finished[study]
    quality = ledger.report.accuracy
    if not quality or quality.drift or not Goal.of(session.settings, quality).is_met_by(quality):
        return None
    if not session.settings.goals and quality.sqnr < POOR_SQNR:
        return None
    session.publish([Ledger.total([ledger])])
    return program


def _tie_state(programs: Mapping[str, ExportedProgram]) -> None:
    """A file does not say which tensors were one. In one model, equal state of one name is."""
    graphs = list(map(mirror_of, programs.values()))
    for target in {target for graph in graphs for target in mutated_buffers(graph)}:
        having = [graph for graph in graphs if target in graph.by_target]
        parts = (part for g in having for part in (g.origin.state_dict, g.origin.constants))
        first, *others = (part for part in parts if target in part)
        for held in others if are_one_model(having) else ():
            held[target] = first[target] if identical(first[target], held[target]) else held[target]
