"""One HTML page with no script, which needs no network to open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import Any

from ..findings import Finding, Results
from .plain import in_bytes, printable
from .plot import plot, tradeoff
from .svg import draw
from .text import (
    agreement,
    memory_lines,
    notes,
    place,
    quantization_table,
    score_lines,
    summary,
    verdicts,
)

#: Beyond these the page would be long without telling more.
MAX_DRAWN, MAX_MODULES, MAX_OPEN = 60, 16, 3
_ARROW = (
    '<svg width="0" height="0" class="definitions"><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" '
    'markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z"/></marker></svg>'
)


def _text(value: object) -> str:
    return escape(printable(value, keep_lines=True))


def render(reports: Sequence[Results]) -> str:
    style = files(__package__).joinpath("report.css").read_text()
    description = "".join(
        f"<p>{_text(line)}</p>" for line in (*summary(reports), *verdicts(reports))
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>graphlint report</title><style>{style}</style></head><body>{_ARROW}"
        f"<header><h1>graphlint</h1>{description}</header>"
        f"<main>{''.join(part for report in reports for part in _report(report))}</main></body></html>\n"
    )


def _report(report: Results) -> Iterator[str]:
    yield f"<section><h2>{_text(report.path or 'Program')}</h2>"
    yield from (f"<p>{_text(remark)}</p>" for remark in report.remarks)
    if report.before and report.after:
        yield '<dl class="figures">'
        for name, show in (("cycles", "{:,}".format), ("sram", in_bytes), ("flash", in_bytes)):
            old, new = getattr(report.before, name), getattr(report.after, name)
            change = f"<s>{show(old)}</s> " if old != new else ""
            yield f"<div><dt>{'SRAM' if name == 'sram' else name}</dt><dd>{change}{show(new)}</dd></div>"
        yield '</dl><p class="aside">Vela\'s estimates, not measurements on a board.</p>'
        yield from _cycles(report._drawings.get("cycles", {}), report.before != report.after)
    if timeline := report._drawings.get("sram"):
        yield f"<h3>The NPU's SRAM over time</h3><p>The peak: {_text(report._drawings['peak'])}.</p>"
        yield plot(timeline, "SRAM in use by layer", lambda size: in_bytes(round(size)))
    if report.memory:
        yield from (f"<p>{_text(line)}</p>" for line in memory_lines(report.memory))
    if report.accuracy and (layers := report._drawings.get("accuracy")):
        yield f"<h3>Signal-to-noise ratio along the layers</h3><p>{_text(agreement(report.accuracy))}</p>"
        yield plot(layers, "Signal-to-noise ratio by layer", "{:.0f} dB".format)
    if report.quantizations:
        heading, *rows = quantization_table(report.quantizations)
        yield f"<h3>{_text(heading.removesuffix(':'))}</h3>{tradeoff(report.quantizations)}"
        yield "<pre>{}</pre>".format(_text("\n".join(rows)))
    if calls := report._drawings.get("accuracy in time"):
        yield "<h3>Signal-to-noise ratio along the calls</h3>"
        yield plot(calls, "Signal-to-noise ratio by call", "{:.0f} dB".format)
    yield from (
        f"<p>{_text(line)}</p>" for line in (score_lines(report.scores) if report.scores else ())
    )
    yield f"<h3>Findings</h3>{'' if report.findings else '<p>None.</p>'}"
    ranked = sorted(report.findings, key=lambda f: (f.severity != "error", -(f.cycles or 0)))
    for rank, finding in enumerate(ranked):
        yield from _finding(finding, rank)
    for method, picture in report._drawings.get("partitions", {}).items():
        more = f" The last {picture['omitted']:,} are left out." if picture["omitted"] else ""
        yield f"<h3>Partitions of {_text(method)}</h3>"
        yield '<p class="aside"><span class="key npu">NPU</span> <span class="key cpu">CPU</span> '
        yield f'A red outline marks a cycle.{more}</p><figure class="partitions">{draw(picture, "Partitions")}</figure>'
    yield "</section>"


def _cycles(by_module: dict[str, list[int]], changed: bool) -> Iterator[str]:
    """Modules are merged into their parents until the table is short."""
    depth = max((name.count(".") + 1 for name in by_module), default=0)
    while True:
        before, after = Counter[str](), Counter[str]()
        for name, (old, new) in by_module.items():
            parent = ".".join(name.split(".")[:depth])
            before[parent] += old
            after[parent] += new
        if len(before) <= MAX_MODULES or depth <= 1:
            break
        depth -= 1
    largest = max([1, *before.values(), *after.values()])
    heads = "<th>before</th><th>after</th>" if changed else "<th>cycles</th>"
    yield f'<h3>Cycles by module</h3><table class="cycles"><tr><th>module</th>{heads}<th></th></tr>'
    for name, old in before.most_common(MAX_MODULES * 2):
        sides = {"before": old, "after": after[name]} if changed else {"after": old}
        numbers = "".join(f"<td>{cycles:,}</td>" for cycles in sides.values())
        bars = "".join(
            f'<i class="{side}" style="width:{cycles / largest:.1%}"></i>'
            for side, cycles in sides.items()
        )
        yield f'<tr><th>{_text(name or "(forward itself)")}</th>{numbers}<td class="bars">{bars}</td></tr>'
    yield "</table>"


def _finding(finding: Finding, rank: int) -> Iterator[str]:
    level = "fixed" if finding.fixed else finding.severity
    times = f" ({finding.count} times)" if finding.count > 1 else ""
    yield f'<details class="finding"{" open" * (rank < MAX_OPEN)}><summary><b class="{level}">{level}</b> '
    yield f"<code>{_text(finding.rule)}</code> {_text(finding.message)}{times}</summary>"
    yield f'<p class="aside">{_text(" · ".join(filter(None, (place(finding), finding.stage + " stage"))))}</p>'
    if finding.source and finding.source.code:
        yield f"<pre>{_text(finding.source.code)}</pre>"
    yield f'<dl class="notes">{"".join(f"<dt>{_text(k)}</dt><dd>{_text(v)}</dd>" for k, v in notes(finding))}</dl>'
    pictures: dict[str, Any] = finding._drawings if rank < MAX_DRAWN else {}
    yield '<div class="pictures">'
    for moment, picture in pictures.items():
        caption = f"{moment} the fix" if len(pictures) > 1 else "the nodes around it"
        yield f'<figure class="{moment}"><figcaption>{caption}</figcaption>{draw(picture, caption)}</figure>'
    yield "</div></details>"
