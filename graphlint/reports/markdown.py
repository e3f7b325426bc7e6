"""GitHub's and GitLab's Markdown, for a pull request's comment or a job's summary.

Text from a model is always code, in which nothing is a link, a mention or markup.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..findings import Finding, Results
from . import comparison, text
from .plain import counted, printable

#: GitHub refuses a comment of more than 65,536 characters.
MAX_CHARACTERS = 60_000
_ROWS_SHOWN = 100


def render(reports: Sequence[Results]) -> str:
    headline, *unchecked = text.summary(reports)
    figures = comparison.of_files(reports)
    shown = [table(figures, names_are_code=True)] if figures[1:] else []
    shown += [comparison.CAVEAT] * comparison.has_cycles(figures)
    name = len(reports) > 1
    remarks = [
        f"{comparison.title(r)}: " * name + printable(own) for r in reports for own in r.remarks
    ]
    findings = [finding for report in reports for finding in report.findings]
    ending = block([*unchecked, *remarks, *text.verdicts(reports)])
    return page([f"### graphlint: {headline}", *shown, ending], findings)


def problems(errors: Sequence[Exception]) -> str:
    return f"### graphlint could not do all of its job\n\n{block(list(map(printable, errors)), 2000)}\n"


def page(parts: Sequence[str], findings: Iterable[Finding]) -> str:
    """The errors follow the first part, and the other findings are folded away at the end."""
    left = [finding for finding in findings if not finding.fixed]
    room = MAX_CHARACTERS - sum(map(len, parts))
    errors = _findings([own for own in left if own.severity == "error"], room)
    warnings = [own for own in left if own.severity != "error"]
    folded = f"<details><summary>{counted(len(warnings), 'warning')}</summary>\n\n{_findings(warnings, room - len(errors))}\n\n</details>"  # fmt: skip
    return "\n\n".join(filter(None, [parts[0], errors, *parts[1:], folded * bool(warnings)])) + "\n"


def _findings(findings: Sequence[Finding], room: int) -> str:
    return block([text.render_findings([finding]).rstrip() + "\n" for finding in findings], room)


def block(pieces: Sequence[str], room: int = MAX_CHARACTERS // 4) -> str:
    """As many of the pieces as fit."""
    kept: list[str] = []
    for piece in pieces:
        room -= len(piece) + 1
        if room < 0:
            kept.append(f"... and {len(pieces) - len(kept):,} more; the text report has them all")
            break
        kept.append(piece)
    body = "\n".join(kept).rstrip()
    fence = _fence(body, 3)
    return f"{fence}text\n{body}\n{fence}" if body else ""


def code(value: object) -> str:
    shown = printable(value)[:200]
    fence = _fence(shown, 1)
    return f"{fence}{shown}{fence}" if len(fence) == 1 else f"{fence} {shown} {fence}"


def _fence(body: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", body))])


def table(cells: comparison.Table, names_are_code: bool) -> str:
    heading, *rows = cells
    # A bar ends a cell even inside code.
    named = [[code(name).replace("|", "\\|") if names_are_code else name, *rest] for name, *rest in rows[:_ROWS_SHOWN]]  # fmt: skip
    more = [[f"and {len(rows) - _ROWS_SHOWN:,} more"]] * (len(rows) > _ROWS_SHOWN)
    rule = ["---", *["--:"] * len(heading[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *named, *more))
