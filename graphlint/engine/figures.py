"""Adding one delegate's prices to a report."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict

from ..findings import Estimate, Results
from ..rules.peaks import describe_peak, layer_name
from ..vela.oracle import Oracle
from .examine import Outcome


def note_prices(report: Results, outcome: Outcome, oracle: Oracle) -> None:
    before, after = map(oracle.try_price, (outcome.sound, outcome.mirror))
    if not before or not after:
        return
    figures, fixed = report._drawings, outcome.mirror
    if not report.after or after.estimate.sram > report.after.sram:
        figures["peak"] = describe_peak(fixed, after)
    report.before = (report.before or Estimate()) + before.estimate
    report.after = (report.after or Estimate()) + after.estimate
    figures["hertz"] = after.hertz
    figures.setdefault("sram", []).extend(
        (layer_name(fixed[name]) if name in fixed.by_name else name, used)
        for name, used in after.timeline
    )
    figures.setdefault("prices", []).append((before, after))
    by_module = figures.setdefault("cycles", {})
    for side, (graph, price) in enumerate(((outcome.sound, before), (fixed, after))):
        for node in graph.nodes:
            if cycles := price.by_node.get(node.name):
                module = node.source.module if node.source else ""
                by_module.setdefault(module or ("" if node.source else node.op), [0, 0])[side] += (
                    cycles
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
