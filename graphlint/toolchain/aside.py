"""Lowering a quantized model on the side, with all fixes, to see what would ship."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from ..backend import for_tools
from ..compat.edge import edge_config
from ..compat.patching import raised_by_toolchain
from ..errors import Declined, first_line
from ..reports.report import LintError
from ..rules.accuracy import Lowered
from .driver.session import Session
from .fx.reader import mirror_of
from .steps.joining import Converted
from .trials.lowering import exported, is_work
from .trials.naming import names_in, with_names_in_paths
from .tuning.requantizing import Trial
from .verify.identity import Identity


def lowered_aside(pipeline_of: Callable[[Session], Any], outer: Session, trial: Trial) -> Lowered:
    """Raises Declined if that gives no `.pte`."""
    study, quantizer = trial.study, trial.quantizer
    assert study.quality
    backend, _ = for_tools(quantizer)
    if not backend.compiler_flags(quantizer):
        return Lowered(study.quality)
    session = outer.aside(outer.settings.with_floats(trial.in_float))
    pipeline, module = pipeline_of(session), study.mirror.origin
    module = with_names_in_paths(module) if trial.by_operator else module
    pipeline.joins.converted.append(Converted(Identity(module, "export"), study, {}))
    session.inputs.remember(study.original.calls)
    try:
        edge, program = pipeline.ship(
            {"forward": exported(module, trial.example)},
            partitioner=outer.partitioners()
            if outer.partitioners
            else [backend.partitioner_for(quantizer)],
            compile_config=edge_config(),
        )
    except LintError as error:
        raise Declined(f"the trial lowering fails: {error.report.errors[0].message}") from error
    except Exception as error:
        if not raised_by_toolchain(error):
            raise
        raise Declined(f"the trial lowering fails: {first_line(error)}") from error
    report, by_operator = session.report, Counter[str]()
    if outer.partitioners and not trial.by_operator and not report.errors:
        outer.finished[study] = session.total(), program
    by_path = report._drawings.get("cycles", {}) if trial.by_operator else {}
    for name, (_, cycles) in zip(names_in(by_path), by_path.values()):
        by_operator[name] += cycles
    left = filter(is_work, mirror_of(edge.exported_program()).nodes)
    on_cpu = names_in(node.source.module if node.source else node.name for node in left)
    return Lowered(
        report.accuracy or study.quality, report.after.cycles if report.after else None, report.memory,
        by_operator, on_cpu, {error.rule: error.message for error in report.errors},
    )  # fmt: skip
