"""Findings for a terminal, in the manner of rustc."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from ..findings import (
    Estimate,
    Finding,
    Link,
    Memory,
    Point,
    Pools,
    Quality,
    Results,
    Scores,
    worst,
)
from ..ir.source import Source
from . import comparison
from .comparison import title
from .locations import in_repository, public_file, repository_root
from .plain import counted, in_bytes, printable

_COLOURS = {"error": "1;31", "warning": "1;33", "fixed": "1;32", "frame": "34", "bold": "1"}
_CHANGES_SHOWN, _TESTED_SHOWN = 10, 3
_PROGRAMS = {"tosa": "TOSA", "pte": ".pte", "tflite": "Vela's .tflite"}


def _paint(text: str, colour: str, on: bool) -> str:
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if on else text


def render(reports: Sequence[Results], colour: bool = False) -> str:
    findings = [finding for report in reports for finding in report.findings]
    lines = [*summary(reports)]
    for report in reports:
        name = f"{title(report)}: " if len(reports) > 1 else ""
        if _is_only_judged(report):
            lines += [f"{name}{printable(remark)}" for remark in report.remarks]
            continue
        lines += quantization_table(report.quantizations)
        lines += [f"{name}{agreement(report.accuracy)}"] if report.accuracy else []
        lines += [name + line for line in score_lines(report.scores)] if report.scores else []
        lines += [f"{name}{printable(remark)}" for remark in report.remarks]
        lines += [f"{name}{line}" for line in memory_lines(report.memory)] if report.memory else []
        lines += [name + line for line in pool_lines(report.pools)] if report.pools else []
        if report.before and report.after:
            lines += estimates(name, report.before, report.after)
    if (table := comparison.of_files(list(filter(_is_only_judged, reports))))[1:]:
        lines += comparison.aligned(table) + [comparison.CAVEAT] * comparison.has_cycles(table)
    lines += verdicts(reports)
    return render_findings(findings, colour) + "\n".join(lines) + "\n"


def _is_only_judged(report: Results) -> bool:
    """A build that `check` has made takes one row of a table."""
    return bool(report.build) and report.written is None


def render_findings(findings: Iterable[Finding], colour: bool = False) -> str:
    return "".join("\n".join(_lines(finding, colour)) + "\n\n" for finding in findings)


def place(finding: Finding) -> str:
    source = finding.source
    if source is None or source.file is None:
        return module_of(source)
    file = f"{public_file(source)}:{source.line}"
    for root in (Path.cwd(), repository_root()):
        if here := in_repository(source, root):
            file = f"{Path(os.path.relpath(root / here.path)).as_posix()}:{here.line}"
            break
    return f"{file}  {module_of(source)}".rstrip()


def module_of(source: Source | None) -> str:
    """A layer of a top-level `nn.Sequential` has only a number, and no line of the user's."""
    return comparison.layer_name(source.module) if source and source.module else ""


def notes(finding: Finding) -> Iterator[tuple[str, str]]:
    """Every labelled line under a finding, for all formats."""
    if finding.introduced_by:
        yield "introduced by", finding.introduced_by
    for label, text in finding.notes.items():
        if label in ("fix", "unsafe fix") and not finding.fixed:
            if not finding.fixable:
                continue
            flags = "--fix --unsafe-fixes" if label == "unsafe fix" else "--fix"
            text += f" ({flags})" if finding.stage == "export" else f" (lower with {flags})"
        yield label, text


def _lines(finding: Finding, colour: bool) -> Iterator[str]:
    level = "fixed" if finding.fixed else finding.severity
    times = f" ({finding.count} times)" if finding.count > 1 else ""
    heading = _paint(f"{level}[{finding.rule}]", level, colour)
    yield f"{heading}: {_paint(printable(finding.message), 'bold', colour)}{times}"
    arrow, bar, equals = (_paint(mark, "frame", colour) for mark in ("  -->", "   |", "   ="))
    if where := place(finding):
        yield f"{arrow} {printable(where)}"
    if finding.source and finding.source.code:
        yield f"{bar}  {printable(finding.source.code[:160])}"
    method = finding.method if finding.method not in ("forward", "main") else None
    nodes = "" if where or not finding.nodes else f"node {finding.nodes[0]}"
    inside = ", ".join(filter(None, (finding.path, method, f"{finding.stage} stage", nodes)))
    for label, text in (("in", inside), *notes(finding)):
        first, *rest = printable(text, keep_lines=label != "in").split("\n")
        yield f"{equals} {printable(label)}: {first}"
        yield from (f"{bar}    {line}" for line in rest)


def summary(reports: Sequence[Results]) -> Iterator[str]:
    findings = [finding for report in reports for finding in report.findings]
    left = [finding for finding in findings if not finding.fixed]
    counts = [
        counted(n, level)
        for level in ("error", "warning")
        if (n := sum(f.severity == level for f in left))
    ]
    fixed = len(findings) - len(left)
    files = f" in {counted(len(reports), 'file')}" if len(reports) != 1 else ""
    line = (
        f"Found {' and '.join(counts)}{files}."
        if counts
        else f"No findings{' left' * bool(fixed)}{files}."
    )
    known = sum(report.known for report in reports)
    line += _on_offer(left) + f" {known:,} more known from the baseline." * bool(known)
    yield f"Fixed {fixed}. " * bool(fixed) + line
    for reason in dict.fromkeys(why for report in reports for why in report.unchecked.values()):
        own = [report for report in reports if reason in report.unchecked.values()]
        stages = dict.fromkeys(s for r in own for s, why in r.unchecked.items() if why == reason)
        which = title(own[0]) if len(own) == 1 else counted(len(own), "file")
        where = f" in {which}" * (len(own) < len(reports))
        yield f"Not checked{where}: {', '.join(stages)} ({printable(reason)})."


def verdicts(reports: Sequence[Results]) -> Iterator[str]:
    if not any(report.verdict for report in reports):
        is_stopped = any(report.written is False for report in reports)
        hint = (
            "Nothing was written."
            if is_stopped
            else "`lower`, `verify` and `check --target` of a .pt2 give one."
        )
        is_measured = any(report.accuracy for report in reports)
        yield f"No verdict: {'only the accuracy was measured' if is_measured else 'nothing was run'}. {hint}"
        return
    if len(reports) == 1:
        yield _verdict(reports[0])
        return
    for report in (r for r in reports if not (_is_only_judged(r) and r.verdict == "agrees")):
        description = _verdict(report) if report.verdict else "No verdict."
        yield f"{title(report)}: {description}"
    verdict, left = worst(r.verdict for r in reports), sum(len(r.errors) for r in reports)
    yield f"Verdict: {verdict}" + f", but with {counted(left, 'error')}" * bool(
        left and verdict == "agrees"
    )


def _verdict(report: Results) -> str:
    """An agreeing chain says nothing of accuracy or of other errors, so the line has those too."""
    quality, left = report.accuracy, len(report.errors)
    accuracy = f" Accuracy: {quality.sqnr:.1f} dB{'' if quality.shipped else ' before lowering'}." if quality else ""  # fmt: skip
    errors = f", but with {counted(left, 'error')}" * bool(left and report.verdict == "agrees")
    unwritten = ". Nothing was written." * (report.written is False)
    return (
        f"{_chain(report)}{accuracy} Verdict: {report.verdict}{_proof(report)}{errors}{unwritten}"
    )


def _proof(report: Results) -> str:
    if (
        not (proved := report.proved)
        or not proved.of
        or report.verdict != "agrees"
        or report.errors
    ):
        return ""
    if not proved.tested:
        return ": proved for all inputs"
    more = len(proved.tested) - _TESTED_SHOWN
    tested = "; ".join([*proved.tested[:_TESTED_SHOWN], *[f"and {more:,} more"] * (more > 0)])
    share = f": {proved.operators:,} of {counted(proved.of, 'operator')} proved for all inputs"
    share = ": proved for all inputs on the NPU" if proved.operators == proved.of else share
    return f"{share * bool(proved.operators)}. Only tested: {printable(tested)}"


def _chain(report: Results) -> str:
    def description(name: str, link: Link) -> str:
        outcome = {"agrees": "ok", "unknown": f"not verified ({printable(link.reason)})"}
        return f"{_PROGRAMS.get(name, name)} {outcome.get(link.outcome, 'wrong')}"

    return f"From the {report.start}: {', '.join(starmap(description, report.links.items()))}."


def _on_offer(left: Sequence[Finding]) -> str:
    needs_unsafe = ["unsafe fix" in finding.notes for finding in left if finding.fixable]
    fixable, unsafe = len(needs_unsafe), sum(needs_unsafe)
    if not unsafe:
        return f" {fixable} can be fixed." * bool(fixable)
    some = f", {unsafe} of them" if unsafe < fixable else ""
    return f" {fixable} can be fixed{some} with --unsafe-fixes."


def agreement(quality: Quality) -> str:
    subject = "the .pte" if quality.shipped else "before lowering"
    subject += f", {printable(quality.method)}" * (quality.method != "forward")
    subject += f", {printable(quality.subject)}" * bool(quality.part)
    calls = f"over {counted(quality.calls, 'call')}"
    if quality.stretch:
        calls = "in calls {:,} to {:,}, the worst of {:,}".format(*quality.stretch, quality.calls)
    return f"Against the float model: {quality} {calls} ({subject})."


def score_lines(scores: Scores) -> Iterator[str]:
    for name, pair, shown in (
        ("Top-1", scores.top1, "{:.2%}"), ("Top-5", scores.top5, "{:.2%}"),
        ("Your metric", scores.metric, "{:.6g}"),
    ):  # fmt: skip
        if pair:
            yield f"{name}: {shown.format(pair[1])}, and {shown.format(pair[0])} for the float model."
    if scores.changed:
        yield f"{len(scores.changed):,} of {counted(scores.samples, 'sample')} changed their class:"
    for number, old, new, label in scores.changed[:_CHANGES_SHOWN]:
        yield f"  sample {number}: from {old} to {new}" + f", labelled {label}" * (
            label is not None
        )
    if len(scores.changed) > _CHANGES_SHOWN:
        yield "  --output-format json lists them all."


def quantization_table(points: Sequence[Point]) -> list[str]:
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "dB": ("sqnr", "{:.1f}".format), "score": ("score", "{:.4g}".format),
        "cycles": ("cycles", "{:,}".format), "SRAM": ("sram", in_bytes), "flash": ("flash", in_bytes),
    }  # fmt: skip
    cells = [
        [head, *("" if value is None else shown(value) for value in values)]
        for head, (key, shown) in columns.items()
        if (values := [getattr(point, key) for point in points]).count(None) < len(points)
    ]
    aligned = ([cell.rjust(max(map(len, column))) for cell in column] for column in cells)
    marks = " ", *("*" if point.chosen else " " for point in points)
    names = "", *(printable(point.description) for point in points)
    rows = ["  ".join(row).rstrip() for row in zip(marks, *aligned, names)]
    return ["Quantizations that were tried (* is chosen):", *rows] if points else []


def memory_lines(memory: Memory) -> list[str]:
    def listed(parts: Iterable[str]) -> str:
        sizes = ((part.replace("_", " "), getattr(memory, part)) for part in parts)
        return ", ".join(f"{part} {in_bytes(size)}" for part, size in sizes if size)

    inside = listed(memory.in_sram)
    outside = listed(part for part in ("arena", "scratch", "state") if part not in memory.in_sram)
    return [
        f"In SRAM: {in_bytes(memory.sram)}{f' ({inside})' if inside else ''}.",
        *([f"In external RAM: {outside}."] if outside else []),
        f"In flash: {in_bytes(memory.file)} (weights {in_bytes(memory.weights)}).",
    ]


def pool_lines(pools: Pools) -> list[str]:
    """In whole bytes, since a rounded size could be too small."""

    def shown(name: str, size: int | None) -> str:
        if name == "delegate_handles":
            return f"(and {size:,} more on later runtimes than Arm's firmware has)"
        unknown = "not known, since CPU kernels take their own; `inspect --firmware` measures it"
        return f"{name.replace('_', ' ')} {unknown if size is None else format(size, ',')}"

    sizes = ", ".join(starmap(shown, pools.sizes.items())).replace(", (", " (")
    mode = f" Memory mode: {printable(pools.memory_mode)}." if pools.memory_mode else ""
    duties = list(map(printable, pools.duties))
    rest = [f"The runner must {duties[0]}."] if len(duties) == 1 else ["The runner must:", *(f"  - {duty}" for duty in duties)]  # fmt: skip
    return [f"Pools to reserve, in bytes: {sizes}.{mode}", *rest]


def estimates(name: str, before: Estimate, after: Estimate) -> list[str]:
    if before == after:
        figures = f"{after.cycles:,} cycles, {in_bytes(after.sram)} of SRAM, {in_bytes(after.flash)} of flash for the NPU"
        return [f"{name}Vela's estimate: {figures}."]
    speedup = f"{before.cycles / max(after.cycles, 1):.2f}x fewer"
    rows = [
        ("", "before", "after", ""),
        ("cycles", f"{before.cycles:,}", f"{after.cycles:,}", speedup),
        ("SRAM", in_bytes(before.sram), in_bytes(after.sram), "(the NPU's part)"),
        ("flash", in_bytes(before.flash), in_bytes(after.flash), "(the NPU's part)"),
    ]
    return [
        f"{name}Vela's estimates:",
        *(f"  {a:<7}{b:>13}{c:>13}  {d}".rstrip() for a, b, c, d in rows),
    ]


def explanation(finding: Finding) -> str:
    """A finding's message and notes, for formats that have a location of their own."""
    module = finding.source.module if finding.source else ""
    inside = ", ".join(filter(None, (finding.path, module)))
    lines = [printable(finding.message), *([f"in: {printable(inside)}"] if inside else [])]
    return "\n".join(
        lines + [printable(f"{label}: {text}", keep_lines=True) for label, text in notes(finding)]
    )
