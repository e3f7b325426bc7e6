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

_HELP = "store the parameter in the shape that is used, and do not multiply a convolution's result by it"


@rule("untrained-parameter", ("export",), events=[Event.PREPARED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    before = context.before
    if before is None or context.event is not Event.PREPARED:
        return
    # Arm's passes rename the parameters whenever they trace the graph again.
    kept = _trained(graph)
    contents = set(kept.values()) - {None}
    for name in (n for n, own in _trained(before).items() if n not in kept and own not in contents):
        yield Fault(
            f"{name} has been folded into a constant, and will not be trained",
            before.users(before.by_target[name]),
            notes={"help": _HELP},
            kind=name,
        )


def _trained(graph: Mirror) -> dict[str, bytes | None]:
    specs = (spec for spec in graph.input_specs if spec.role == "parameter")
    nodes = ((spec.target or "", graph[spec.name or ""]) for spec in specs)
    return {name: node.read() if node.read else None for name, node in nodes if graph.users(node)}
