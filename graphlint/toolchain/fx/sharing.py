"""Which buffers of several methods are one buffer in the user's model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...analysis.quantization import is_quantized
from ...analysis.state import constants, mutated_buffers
from ...ir.mirror import Mirror
from .execution import storage_of, stored_values
from .proof import identical


def buffers_of(graph: Mirror) -> dict[str, Any]:
    held = stored_values(graph)
    return {t: held[node.name] for t, node in graph.by_target.items() if t and node.name in held}


def shared_buffers(
    graphs: Mapping[str, Mirror], sources: Mapping[str, Mapping[str, Any]]
) -> list[str]:
    """Quantization copies buffers, so `sources` has some methods' as they were before it.

    Of methods that were quantized elsewhere, only their weights and graphs can tell.
    """
    known = {name: sources.get(name) or buffers_of(graph) for name, graph in graphs.items()}
    unknown = {name for name in graphs.keys() - sources.keys() if is_quantized(graphs[name])}

    def is_one(target: str) -> bool:
        having = [name for name in graphs if target in graphs[name].by_target]
        if len(having) < 2 or len({graphs[n].by_target[target].type for n in having}) > 1:
            return False
        if unknown.isdisjoint(having):
            return len({storage_of(known[name].get(target)) for name in having}) == 1
        return are_one_model([graphs[name] for name in having])

    written = dict.fromkeys(
        target for graph in graphs.values() for target in mutated_buffers(graph)
    )
    return list(filter(is_one, written))


def _weights(graph: Mirror) -> list[Any]:
    held = stored_values(graph)
    return [
        held[name] for name in constants(graph) & held.keys() if len(graph[name].shape or ()) > 1
    ]


def are_one_model(graphs: Sequence[Mirror]) -> bool:
    """Other programs with a weight in common. The same program twice is two channels.

    A method with no weights, such as a reset, goes with any.
    """
    outlines = {tuple((node.op, node.type) for node in graph.nodes) for graph in graphs}
    first, *others = [weights for weights in map(_weights, graphs) if weights] or [[]]
    shares_weights = all(any(identical(a, b) for a in first for b in own) for own in others)
    return shares_weights and len(outlines) == len(graphs)
