"""Operators by name, with `first..last` for all that lie between two."""

from __future__ import annotations

from collections.abc import Collection
from itertools import groupby

from torch import fx

from ...errors import GraphlintError, nearest
from ...ir.choices import EVERYTHING

_TO = ".."


def _names(module: fx.GraphModule) -> list[str]:
    """In program order. Stored tensors and integers take no type from a quantizer."""

    def has_floats(node: fx.Node) -> bool:
        return bool(getattr(node.meta.get("val"), "is_floating_point", lambda: True)())

    nodes = (node for node in module.graph.nodes if node.op not in ("get_attr", "call_module"))
    return [node.name for node in nodes if node.op == "output" or has_floats(node)]


def spans(module: fx.GraphModule, chosen: Collection[str]) -> list[str]:
    if (own := expanded(module, chosen)) == EVERYTHING:
        return [*own]
    runs = (list(run) for is_in, run in groupby(_names(module), own.__contains__) if is_in)
    return [f"{run[0]}{_TO}{run[-1]}" if run[1:] else run[0] for run in runs]


def expanded(module: fx.GraphModule, chosen: Collection[str]) -> frozenset[str]:
    if EVERYTHING.issubset(chosen):
        return EVERYTHING
    names, found = [node.name for node in module.graph.nodes], set[str]()
    for span in chosen:
        first, _, last = span.partition(_TO)
        for name in (name for name in (first, last or first) if name not in names):
            raise GraphlintError(f"int16: the model has no operator '{name}'{nearest(name, names)}")
        start, end = sorted(map(names.index, (first, last or first)))
        found.update(names[start : end + 1])
    return frozenset(found.intersection(_names(module)))
