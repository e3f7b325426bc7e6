"""Checking, fixing and lowering one file or one live program, from start to report."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import atomic, extra
from ..analysis.verifier import is_sound
from ..backend import for_target
from ..engine.examine import examine
from ..engine.find import active_rules, find
from ..engine.ledger import Ledger
from ..engine.prove import Prover
from ..errors import GraphlintError
from ..findings import Finding
from ..formats import reading
from ..ir.mirror import STAGES, Mirror
from ..reports.report import Report
from ..rules import Context
from ..rules.services import Methods
from ..settings import Settings
from . import tosa_files

if TYPE_CHECKING:
    from ..analysis.scoring import TestSet
    from .results_cache import ResultsCache

Progress = Callable[[str], None]


def silent(_: str) -> None:
    pass


def examine_all(
    mirrors: Iterable[Mirror], settings: Settings, report: Report, prover: Prover | None = None,
    costs: bool = True,
) -> list[Mirror]:  # fmt: skip
    """Each mirror after its fixes. The findings go into `report`."""
    ledger = Ledger(report)
    results = []
    mirrors = list(mirrors)
    for mirror in mirrors:
        context = Context(settings).having(Methods(mirrors))
        outcome = examine(mirror, context, prover, costs)
        if outcome.mirror is not mirror and mirror.stage == "export":
            from ..toolchain.fx import lowerable

            # One lowering covers all fixes. Only if it fails does each get its own.
            if lowerable.objection(mirror, outcome.mirror):
                outcome = examine(mirror, context, lowerable.prove, costs)
        ledger.checked(mirror.stage, context.unchecked)
        ledger.record(outcome.findings)
        for node in (node for graph in mirror.walk() for node in graph.nodes):
            if (delegate := node.marks.delegate) and not delegate.blob:
                report.unchecked[f"{delegate.backend} delegates"] = "`check` does not look inside"
        results.append(outcome.mirror)
    return results


def note_unchecked(report: Report, reason: str) -> Report:
    """Stages after the first that was checked, which were not."""
    for stage in STAGES[STAGES.index(report.stages[0]) :] if report.stages else ():
        if stage not in report.stages:
            report.unchecked.setdefault(stage, reason)
    return report


def check_file(
    path: Path, settings: Settings, lowers: bool = True, progress: Progress = silent,
    measures: bool = False, cache: ResultsCache | None = None,
) -> Report:  # fmt: skip
    """With `measures`, a compiled file gets its figures, for which its streams are decoded."""
    artifact = reading.read(path)
    report = Report(path=str(path))
    if settings.target and lowers and artifact.kind == "pt2":
        extra.require(f"{path}: lowering for the target (--no-lower skips that)", extra.ETHOS_U)
        from .results_cache import ResultsCache

        def lower_it() -> None:
            check_lowering(load(path, progress, extra.ETHOS_U), settings, report, progress)

        (cache or ResultsCache()).result(("check", path), [path], settings, report, lower_it)
        return report
    if settings.target and lowers and artifact.kind == "tosa" and extra.has(extra.ETHOS_U):
        from . import measuring

        tosa_files.examine(artifact.mirrors[0], replace(settings, fix=False), report, progress)
        report.figures = measuring.of_lowering(None, report, ())
        return note_unchecked(report, "not in this file")
    mirrors = _with_velas_reasons(path, artifact, settings) if lowers else artifact.mirrors
    examine_all(mirrors, without_goal(settings, report), report)
    if measures and artifact.size and all(map(is_sound, artifact.mirrors)):
        from . import measuring

        report.figures = measuring.of_file(artifact)
    if artifact.kind != "pt2":
        for finding in report.findings:
            finding.fixable = False
    return note_unchecked(
        report,
        "--target lowers the model and checks them"
        if artifact.kind == "pt2"
        else "not in this file",
    )


def _with_velas_reasons(path: Path, artifact: reading.Artifact, settings: Settings) -> list[Mirror]:
    plans = [mirror.plan for mirror in artifact.mirrors if artifact.kind == "tflite"]
    if not any(plan and plan.for_npu and plan.kernels for plan in plans) or not extra.has(extra.SIMULATE):  # fmt: skip
        return artifact.mirrors
    from ..vela.tflite import with_reasons

    pairs = zip(reading.compiled_programs(path).values(), artifact.mirrors)
    return [with_reasons(bytes(data), mirror, settings) for data, mirror in pairs]


def load(path: Path, progress: Progress, needs: tuple[str, ...] = extra.TORCH) -> dict[str, Any]:
    if (kind := reading.read(path).kind) == "tflite":
        raise GraphlintError(
            f"{path}: a .tflite is for `verify`, `simulate`, `inspect` and `check`"
        )
    if kind != "pt2":
        raise GraphlintError(
            f"{path}: this is lowered already; give the source program, a .pt2 from torch.export.save"
        )
    extra.require(f"{path}: loading the model", needs)
    progress(f"loading {path}")
    from ..compat import files

    return files.load(path)


def check_lowering(
    programs: Mapping[str, Any], settings: Settings, report: Report, progress: Progress = silent
) -> Report:
    lower(
        programs,
        replace(without_goal(settings, report), fix=False),
        report,
        progress,
        keep_going=True,
    )
    return report


def without_goal(settings: Settings, report: Report) -> Settings:
    """One configuration serves the commands that measure accuracy and those that cannot."""
    reason = "`lower --calibrate` and the guard measure it"
    report.unchecked |= dict.fromkeys(settings.goals, reason)
    return replace(settings, min_sqnr=None, max_drop=None)


def lower(
    programs: Mapping[str, Any], settings: Settings, report: Report, progress: Progress = silent,
    keep_going: bool = False, tolerated: Callable[[Finding], bool] = lambda _: False, inputs: Iterable[Any] = (),
    calibration: Iterable[Any] | None = None, test: TestSet | None = None,
) -> bytes | None:  # fmt: skip
    """The `.pte`, or None if an error stopped the lowering."""
    extra.require("lowering", extra.ETHOS_U)
    from ..toolchain import lowering
    from ..toolchain.driver.session import Session
    from ..toolchain.fx.reader import mirror_of
    from . import measuring

    session = Session(settings, report, keep_going, progress, tolerated)
    sources = [mirror_of(source, "export", name) for name, source in programs.items()]
    session.inputs.given, session.test = list(inputs), test
    program = lowering.lower(programs, session, calibration)
    if program is None:
        note_unchecked(report, "the lowering stopped before them")
        return None
    report.figures = measuring.of_lowering(program, report, sources)
    if for_target(settings.target).lowers_to_tosa:
        note_unchecked(report, "nothing was delegated")
    return program


def fix_file(
    path: Path, settings: Settings, out: Path | None, lowers: bool = True, only_show: bool = False,
    progress: Progress = silent,
) -> tuple[Report, str]:  # fmt: skip
    """Fix what a `.pt2` can hold. Gives the report, and the change to the graphs as a unified diff."""
    version = atomic.version_of(path)
    artifact = reading.read(path)
    if artifact.kind == "tosa":
        if not settings.target or not lowers:
            raise GraphlintError(f"{path}: Vela judges the fixes of a .tosa, so they need --target")
        from ..formats.tosa_writer import tosa_bytes

        (stock,), report = artifact.mirrors, Report(path=str(path))
        fixed = tosa_files.examine(stock, settings, report, progress).mirror
        if not only_show and (fixed is not stock or out):
            with atomic.replacing(out or path, None if out else version) as file:
                file.write(path.read_bytes() if fixed is stock else tosa_bytes(fixed))
            options = " ".join(fixed.vela_options)
            report.remarks.append(
                f"Wrote {out or path}." + f" Compile it with {options}." * bool(options)
            )
        return note_unchecked(report, "not in this file"), _difference(path, stock, fixed)
    if artifact.kind != "pt2":
        raise GraphlintError(
            f"{path}: a compiled file cannot be fixed; fix the source program, and lower that with --fix"
        )
    lowers = lowers and settings.target is not None
    context = Context(settings)
    hits = (
        hit
        for m in artifact.mirrors
        for hit in find(m, context, active_rules(m, context, not lowers))
    )
    if not any(hit.fault.fix and (settings.unsafe_fixes or not hit.fault.unsafe) for hit in hits):
        if out and not only_show:
            atomic.write(out, path.read_bytes())
        return check_file(path, settings, lowers, progress), ""

    programs = load(path, progress, extra.ETHOS_U if lowers else extra.TORCH)
    from ..compat import files
    from ..toolchain.fx import proof
    from ..toolchain.fx.reader import mirror_of

    progress(f"fixing {path}")
    report = Report(path=str(path))
    before = [mirror_of(program, "export", name) for name, program in programs.items()]
    after = examine_all(before, settings, report, proof.prove, costs=not lowers)
    changed = {new.name: new.origin for old, new in zip(before, after) if new is not old}
    if not only_show and (changed or out):
        with atomic.replacing(out or path, None if out else version) as file:
            files.save_changed(path, changed, file)
        report.remarks.append(
            f"Wrote {out or path}. Its source is unchanged, so a new export needs --fix again."
        )
    if lowers:
        report.findings[:] = [finding for finding in report.findings if finding.fixed]
        check_lowering(programs | changed, settings, report, progress)
    else:
        note_unchecked(report, "--target lowers the model and checks them")
    return report, "".join(_difference(path, old, new) for old, new in zip(before, after))


def _difference(path: Path, old: Mirror, new: Mirror) -> str:
    def listing(mirror: Mirror) -> list[str]:
        lines = [node.describe() for graph in mirror.walk() for node in graph.nodes]
        return [f"{line}\n" for line in (*lines, f"return {', '.join(map(str, mirror.outputs))}")]

    name = f"{path} ({old.name})"
    return (
        "".join(difflib.unified_diff(listing(old), listing(new), name, name, n=2))
        if new is not old
        else ""
    )
