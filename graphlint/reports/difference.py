"""What `diff` shows."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import figures
from ..figures import Figures
from ..findings import Finding, Results
from . import comparison, json_report, markdown, text
from .json_report import as_json
from .plain import printable

FORMATS = "text", "markdown", "json"


@dataclass(frozen=True)
class Difference:
    """`after` has only the findings that are new. `changes` are those of the graphs, by method."""

    before: Results
    after: Results
    resolved: Sequence[Finding]
    changes: Sequence[dict[str, Any]]

    @property
    def figures(self) -> tuple[Figures, Figures]:
        return self.before.figures or Figures(), self.after.figures or Figures()


def render(found: Difference, output_format: str, colour: bool) -> str:
    if output_format == "json":
        return json.dumps(_document(found), indent=2) + "\n"
    old, new = found.figures
    tables = list(filter(None, [comparison.of_change(old, new), comparison.of_layers(old, new)]))
    lines, new_findings = list(_lines(found)), found.after.findings
    caveat = [comparison.CAVEAT] * comparison.has_cycles(tables[0])
    if output_format == "markdown":
        title = f"### {markdown.code(found.before.path)} to {markdown.code(found.after.path)}"
        shown = [markdown.table(table, names_are_code=at > 0) for at, table in enumerate(tables)]
        return markdown.page([title, *shown, *caveat, markdown.block(lines)], new_findings)
    blocks = [*map(comparison.aligned, tables), lines + caveat]
    return text.render_findings(new_findings, colour) + "\n\n".join(map("\n".join, filter(None, blocks))) + "\n"  # fmt: skip


def _lines(found: Difference) -> Iterator[str]:
    old, new = found.figures
    is_compiled = all("cpu_operators" in own.numbers for own in (old, new))
    for own in figures.differing(old.kernels, new.kernels) if is_compiled else ():
        yield printable(f"{'on the CPU':<11}{own.name}: {own.before or 'none'} -> {own.after or 'none'}")  # fmt: skip
    for change in found.changes:
        if change["kind"] == "state" or (change["kind"] == "operators" and not is_compiled):
            method = "" if change["method"] == "forward" else f"{change['method']}: "
            sides = ("none" if change[side] is None else change[side] for side in ("before", "after"))  # fmt: skip
            yield printable(f"{change['kind']:<11}{method}{change['name']}: {' -> '.join(map(str, sides))}")  # fmt: skip
    for finding in found.resolved:
        yield printable(f"{'resolved':<11}{finding.rule}: {finding.message}")
    yield from map(printable, found.after.remarks)
    is_same = (old.numbers, old.interface, old.layers) == (new.numbers, new.interface, new.layers)
    if is_same and not (found.changes or found.resolved or found.after.findings):
        yield "No change in the figures, interface, operators, state or findings."


def _document(found: Difference) -> dict[str, Any]:
    old, new = found.figures
    unit, layers = figures.layer_changes(old, new)
    return {
        "version": json_report.VERSION,
        "before": json_report.figures_as_json(old),
        "after": json_report.figures_as_json(new),
        "layers": [layer._asdict() | {"unit": unit} for layer in layers],
        "findings": list(map(as_json, found.after.findings)),
        "resolved": list(map(as_json, found.resolved)),
        "changes": found.changes,
    }
