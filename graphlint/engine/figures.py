"""The figures of a report: Vela's prices, accuracy, memory and links."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..findings import Estimate, Proved, Quality, Results

if TYPE_CHECKING:
    from ..vela.oracle import Oracle
    from .examine import Outcome


def note_prices(report: Results, outcome: Outcome, oracle: Oracle) -> None:
    """Add one delegate's prices, without and with its fixes."""
    from ..rules.peaks import describe_peak, layer_name

    before, after = map(oracle.try_price, (outcome.sound, outcome.mirror))
    if not before or not after:
        return
    fixed, by_module = outcome.mirror, dict[str, list[int]]()
    for side, (graph, price) in enumerate(((outcome.sound, before), (fixed, after))):
        for node in graph.nodes:
            if cycles := price.by_node.get(node.name):
                by_module.setdefault(node.source.module if node.source else node.op, [0, 0])[side] += cycles  # fmt: skip
    timeline = [(layer_name(fixed[n]) if n in fixed.by_name else n, used) for n, used in after.timeline]  # fmt: skip
    drawings = {
        "peak": describe_peak(fixed, after), "hertz": after.hertz, "sram": timeline,
        "prices": [(before, after)], "cycles": by_module,
    }  # fmt: skip
    add_figures(report, Results(before=before.estimate, after=after.estimate, _drawings=drawings))


def add_figures(report: Results, later: Results) -> None:
    """Add all of `later` but its findings and stages. `later` stays as it is."""
    has_peak = not report.after or (later.after and later.after.sram > report.after.sram)
    for key, figure in later._drawings.items():
        if key != "peak" or has_peak:
            report._drawings[key] = _joined(key, report._drawings.get(key), figure)
    if later.before and later.after:
        report.before = (report.before or Estimate()) + later.before
        report.after = (report.after or Estimate()) + later.after
    if later.proved:
        report.proved = (report.proved or Proved(0, 0)) + later.proved
    if later.accuracy or "accuracy" in later.unchecked:
        report.accuracy = later.accuracy
    if later.accuracy and later.accuracy.shipped:
        _quote_the_file(report, later.accuracy)
    report.quantizations = report.quantizations + later.quantizations
    report.scores = later.scores or report.scores
    report.memory = later.memory or report.memory
    report.unchecked |= later.unchecked
    report.remarks += [remark for remark in later.remarks if remark not in report.remarks]
    report.start_at(later._start)
    for name, link in later._links.items():
        report.note_link(name, link)


def _joined(key: str, earlier: Any, later: Any) -> Any:
    if earlier and key == "cycles":
        sums = {k: list(map(sum, zip(v, earlier.get(k, (0, 0))))) for k, v in later.items()}
        return earlier | sums
    if earlier and key == "partitions":
        return earlier | later
    return earlier + later if earlier and key in ("sram", "prices") else later


def _quote_the_file(report: Results, quality: Quality) -> None:
    """Fixes were measured in torch, but what counts is the file."""
    for finding in (finding for finding in report.findings if finding.fixed):
        before, found, _ = finding.notes.get("measured", "").partition(" before, ")
        if found:
            finding.notes["measured"] = (
                f"{before} before, in torch; {quality} in the .pte, with all fixes"
            )


def stream_counts(report: Results) -> list[dict[str, int] | None]:
    """What the streams of all delegates do, without and with the fixes."""
    totals: list[dict[str, int] | None] = []
    for prices in zip(*report._drawings.get("prices", ())):
        total: Counter[str] = Counter()
        for price in prices:
            total.update(asdict(price.counts) if price.counts else {})
        is_whole = all(price.counts for price in prices)
        totals.append(
            {k: total[k] for k in ("operations", "macs", "bytes_moved")} if is_whole else None
        )
    return totals
