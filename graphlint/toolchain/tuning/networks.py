"""A quantized graph as the search for int16 sees it: units that have one type, and the tensors between them."""

from __future__ import annotations

from collections.abc import Mapping

from networkx.utils import UnionFind

from ...analysis.islands import fuses
from ...analysis.state import constants
from ...compat import observers
from ...ir.mirror import Mirror
from ...rules.accuracy import Network, Reading
from ...vela.oracle import Oracle
from .running import Edge


def network(
    graph: Mirror, quantized: Mirror, placed: observers.Placement, noise: Mapping[Edge, float],
    oracle: Oracle | None,
) -> Network:  # fmt: skip
    """An operator that keeps its operand's scale has its type too, and a constant has its reader's."""
    output = graph.origin.graph.output_node().name
    units = UnionFind([*(node.name for node in graph.nodes if node.is_float), output])
    for node in graph.nodes:
        for source in (s for s in graph.operands(node) if s.is_float or s.shape is None):
            chain = placed.on_edge.get((source.name, node.name))
            is_kept = chain and chain[-1] is placed.of_result.get(node.name)
            is_one = fuses(node) or source.shape is None or node.shape is None
            if is_kept or source.name in constants(graph) or (not chain and is_one):
                units.union(source.name, node.name)
    order = [*(node.name for node in graph.nodes), output]
    groups: dict[str, list[str]] = {}
    for name in (name for name in order if name in units.parents):
        groups.setdefault(units[name], []).append(name)
    number = {root: at for at, root in enumerate(groups)}
    readings = [
        Reading(*edge, number[units[edge[0]]], number[units[edge[1]]], error)
        for edge, error in noise.items()
        if edge[0] in units.parents and edge[1] in units.parents
    ]
    in_float = {node.name for node in quantized.nodes if node.marks.arm is False}
    in_float |= {node.name for node in graph.nodes if node.origin.op == "get_attr"}
    return Network(graph, list(groups.values()), readings, frozenset(order) - in_float, oracle)
