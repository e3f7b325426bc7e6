"""Quantization-aware training will not train a parameter.

Arm's quantizer folds whatever depends on parameters alone into a constant, before training starts.

    self.conv(x) * self.gain.view(1, -1, 1, 1)

It also folds a factor for each channel into the convolution before it. Store the parameter in the shape
in which it is used, and let a convolution's own weights do its scaling.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event

_HELP = "store it in the shape in which it is used, and not as a factor right after a convolution"


@rule("untrained-parameter", ("export",), events=[Event.PREPARED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    before = context.before
    if before is None or context.event is not Event.PREPARED:
        return
    kept = _trained(graph)
    for name in (name for name in _trained(before) if name not in kept):
        yield Fault(
            f"{name} has been folded into a constant, and will not be trained",
            before.users(before.by_target[name]),
            notes={"help": _HELP},
            kind=name,
        )


def _trained(graph: Mirror) -> dict[str, None]:
    specs = (spec for spec in graph.input_specs if spec.role == "parameter")
    return {spec.target or "": None for spec in specs if graph.users(graph[spec.name or ""])}
