"""Figures as the cells of a table: of several files, or of one before and after a change."""

from __future__ import annotations

from collections.abc import Sequence

from .. import figures
from ..figures import LAYER_UNITS, MEASURES, STREAM_COUNTS, Change, Figures
from ..findings import Results
from .plain import counted, in_bytes, printable

#: The first row has the headings, and the first column the names.
Table = list[list[str]]
CAVEAT = "Cycles are Vela's estimates, not a board's."
_LAYERS_SHOWN = 8
#: Layers are listed until they have this share of all change.
_ACCOUNTED = 0.95
_COLUMNS = "cycles", *STREAM_COUNTS, "source_macs", "sram", "external_ram", "flash", "weights", "sqnr", "top1", "metric", "proved", "cpu_operators"  # fmt: skip
_FORMATS = {"count": "{:,.0f}", "dB": "{:.1f} dB", "share": "{:.1%}", "number": "{:.6g}"}


def shown(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    unit = MEASURES[name].unit
    return in_bytes(round(value)) if unit == "bytes" else _FORMATS[unit].format(value)


def difference(change: Change) -> str:
    name, before, after = change
    if before is None or after is None or before == after:
        return ""
    unit = MEASURES[name].unit
    if unit in ("dB", "share"):
        return f"{change.rise:+.1f} dB" if unit == "dB" else f"{100 * change.rise:+.1f} points"
    is_relative = before > 0 and name not in ("cpu_operators", "metric")
    return f"{change.rise / before:+.1%}" if is_relative else f"{change.rise:+,.6g}"


def change_in_words(change: Change) -> str:
    before, after = (shown(change.name, value) for value in change[1:])
    if change.after is None:
        return f"was {before}, and is no longer measured"
    whose = ", by Vela's estimate" * (change.name == "cycles")
    return f"from {before} to {after} ({difference(change)}){whose}"


def layer_name(module: str) -> str:
    """A layer of a top-level `nn.Sequential` has only a number."""
    first, dot, rest = module.partition(".")
    return f"model[{first}]{dot}{rest}" if first.isdecimal() else module or "(forward itself)"


def title(report: Results) -> str:
    """One model can be built into several files."""
    return printable(report.build or report.path)


def of_files(reports: Sequence[Results]) -> Table:
    """With each figure's change against the baseline, where it shows."""
    measured = [(report, report.figures) for report in reports if report.figures]
    rows = [{c.name: c for c in figures.changes(r.accepted or own, own)} for r, own in measured]
    columns = [key for key in _COLUMNS if any(key in row for row in rows)]

    def cell(change: Change | None) -> str:
        moved = difference(change) if change else ""
        is_seen = any(digit in moved for digit in "123456789")
        return shown(change.name, change.after) + f" ({moved})" * is_seen if change else "-"

    return [
        ["", *(MEASURES[key].label for key in columns)],
        *(
            [title(report), *(cell(row.get(key)) for key in columns)]
            for (report, _), row in zip(measured, rows)
            if row
        ),
    ]


def of_change(old: Figures, new: Figures) -> Table:
    changes = sorted(figures.changes(old, new), key=lambda change: _COLUMNS.index(change.name) if change.name in _COLUMNS else 0)  # fmt: skip
    rows = [
        [MEASURES[own.name].label, shown(own.name, own.before), shown(own.name, own.after), difference(own)]
        for own in changes
    ]  # fmt: skip
    is_changed = any(figures.interface_changes(old.interface or {}, new.interface or {}))
    return [["", "before", "after", "change"], *rows, ["interface", "", "", "changed" if is_changed else "same"]]  # fmt: skip


def of_layers(old: Figures, new: Figures) -> Table:
    """Empty if none has changed."""
    unit, layers = figures.layer_changes(old, new)
    left, rows = sum(abs(layer.rise) for layer in layers), Table()
    enough = left * (1 - _ACCOUNTED)
    while layers and left > enough and len(rows) < _LAYERS_SHOWN:
        layer = layers.pop(0)
        left -= abs(layer.rise)
        sides = ("-" if side is None else f"{side:,}" for side in layer[1:])
        rows.append([printable(layer_name(layer.name)), *sides, f"{layer.rise:+,}"])
    if layers:
        rows.append(
            [counted(len(layers), "other"), "", "", f"{sum(own.rise for own in layers):+,}"]
        )
    return [[f"{LAYER_UNITS[unit]} by layer", "before", "after", "change"], *rows] if rows else []


def has_cycles(table: Table) -> bool:
    return any(MEASURES["cycles"].label in cells for cells in (table[0], [row[0] for row in table]))


def aligned(table: Table) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in table
    ]
