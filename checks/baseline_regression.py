"""The file that ships is slower, larger or less accurate than the baseline allows, or has another interface.

The [baseline](ci.md#the-figures) holds each file's figures, and each figure has a margin. All that
have become worse in one file are one finding. It names the layers that have changed most, or the
operator that has fallen to the CPU.

If the change is worth its cost, accept it with `--update-baseline`.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint import figures
from graphlint.figures import MEASURES, Change
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.reports.comparison import change_in_words, layer_name
from graphlint.rules import Event
from graphlint.rules.services import Accepted
from graphlint.settings import Settings

_ACCURACIES = "sqnr", "top1", "metric"
_HIGHER_IS_BETTER = *_ACCURACIES, "proved"
_ON_THE_CPU = "cpu-fallback", "portable-kernel"
_LOSING_ACCURACY = "accuracy-loss", "quantized-range-collapse", "scale-at-minimum"
_ABSOLUTE = "sqnr", "top1", "proved", "cpu_operators"
_LAYERS_SHOWN = 3


@rule("baseline-regression", (), events=[Event.MEASURED], reads_malformed=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not (accepted := context.ask(Accepted)):
        return
    old, new = accepted.old, accepted.new
    interface = _interface_changes(accepted, context.settings)
    worse = [own for own in figures.changes(old, new) if _is_worse(own, context.settings)]
    if not (interface or worse):
        return
    kinds = [MEASURES[change.name].worse for change in worse]
    notes = {"interface": "\n".join(interface)} if interface else {}
    causes = (
        _cpu_causes(accepted, notes) if any(own.name == "cpu_operators" for own in worse) else []
    )
    if any(own.name in _ACCURACIES for own in worse) and not causes:
        causes = _accuracy_causes(accepted, notes)
    notes |= {MEASURES[change.name].label: change_in_words(change) for change in worse}
    is_a_cost = any(change.name not in _HIGHER_IS_BETTER for change in worse)
    layers = _grown_layers(accepted, notes) if is_a_cost and not (causes or interface) else []
    notes["help"] = "if that is meant, accept it with --update-baseline"
    # Another interface, or an operator on the CPU, is the cause of whatever else has changed.
    lead = ["has another interface"] if interface else kinds[: 1 if "cpu_operators" in (c.name for c in worse) else None]  # fmt: skip
    said = " and ".join(dict.fromkeys(lead)).replace(" and is ", " and ")
    yield Fault(
        f"{accepted.name} {said} than {'in the baseline' if interface else 'the baseline allows'}",
        [graph[name] for name in causes or layers[:1] if name in graph.by_name],
        "error", notes, operator="interface" if interface else worse[0].name,
    )  # fmt: skip


def _interface_changes(accepted: Accepted, settings: Settings) -> list[str]:
    old, new = accepted.old.interface, accepted.new.interface
    if old is None or new is None or settings.interface_margin == "any":
        return []
    if settings.interface_margin == "new-methods":
        new = {method: sides for method, sides in new.items() if method in old}
    return list(figures.interface_changes(old, new))


def _is_worse(change: Change, settings: Settings) -> bool:
    name, before, after = change
    if before is None or after is None:
        # An accuracy that is no longer measured is not known to hold.
        return after is None and name in _ACCURACIES
    margin = getattr(settings, MEASURES[name].margin) * (1 if name in _ABSOLUTE else abs(before))
    loss = before - after if name in _HIGHER_IS_BETTER else after - before
    return bool(round(loss - margin, 9) > 0)


def _cpu_causes(accepted: Accepted, notes: dict[str, str]) -> list[str]:
    """The new warnings about the CPU, if one line of the model has them all."""
    causes = {n: f for n, f in accepted.warnings.items() if f.rule in _ON_THE_CPU}
    if len({finding.source for finding in causes.values()}) != 1:
        kernels = figures.differing(accepted.old.kernels, accepted.new.kernels)
        notes["new calls"] = ", ".join(f"{own.rise:g} of {own.name}" for own in kernels if own.rise > 0)  # fmt: skip
        return []
    first = next(iter(causes.values()))
    notes["cause"] = "\n".join(finding.message for finding in causes.values())
    notes |= {new: first.notes[old] for old, new in (("reason", "reason"), ("help", "instead")) if old in first.notes}  # fmt: skip
    return list(causes)


def _accuracy_causes(accepted: Accepted, notes: dict[str, str]) -> list[str]:
    causes = {n: f for n, f in accepted.warnings.items() if f.rule in _LOSING_ACCURACY}
    for finding in causes.values():
        told = [finding.message, *(f"{label}: {text}" for label, text in finding.notes.items() if "fix" not in label)]  # fmt: skip
        notes["cause"] = "\n".join([*filter(None, [notes.get("cause")]), *told])
    return list(causes)


def _grown_layers(accepted: Accepted, notes: dict[str, str]) -> list[str]:
    unit, layers = figures.layer_changes(accepted.old, accepted.new)
    if grown := [layer for layer in layers if layer.rise > 0][:_LAYERS_SHOWN]:
        listed = ", ".join(f"{layer_name(own.name)} {own.rise:+,.0f}" for own in grown)
        notes["layers"] = f"{listed} {figures.LAYER_UNITS[unit]}"
    return [f"layer {layer.name}" for layer in grown]
