"""Partitions as `to_backend` sees them: each contracted to one node."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from . import once


@dataclass(frozen=True)
class Cycle:
    """Nodes that depend on each other once partitions are contracted.

    `path` leaves partition `tag` and comes back to it. `members` are in program order.
    """

    tag: str
    path: list[Node]
    members: list[Node]


def _unit(node: Node) -> Hashable:
    tag = node.partition
    return node.name if tag is None else (tag,)


@once
def cycles(mirror: Mirror) -> list[Cycle]:
    contracted: nx.DiGraph[Any] = nx.DiGraph()
    members: dict[Hashable, list[Node]] = {}
    for node in mirror.nodes:
        members.setdefault(_unit(node), []).append(node)
    for source, reader in mirror.graph.edges():
        if reader != "<output>" and _unit(mirror[source]) != _unit(mirror[reader]):
            contracted.add_edge(_unit(mirror[source]), _unit(mirror[reader]), via=(source, reader))
    found = []
    for component in nx.strongly_connected_components(contracted):
        if len(component) > 1:
            nodes = [node for unit in component for node in members[unit]]
            nodes.sort(key=lambda node: mirror.position[node.name])
            tag = next(filter(None, (node.partition for node in nodes)))
            path = _round_trip(contracted.subgraph(component), (tag,))
            found.append(Cycle(tag, [mirror[name] for name in path], nodes))
    return sorted(found, key=lambda cycle: mirror.position[cycle.members[0].name])


def _round_trip(graph: nx.DiGraph[Any], start: Hashable) -> list[str]:
    came_from = dict(nx.bfs_predecessors(graph, start))
    stops = [start, next(unit for unit in came_from if graph.has_edge(unit, start))]
    while stops[-1] != start:
        stops.append(came_from[stops[-1]])
    stops.reverse()
    names = [name for edge in itertools.pairwise(stops) for name in graph.edges[edge]["via"]]
    return [name for i, name in enumerate(names) if i == 0 or names[i - 1] != name]


def split_labels(graph: nx.DiGraph[Any], inside: Iterable[Hashable]) -> dict[Hashable, int]:
    """Number the fewest pieces that `inside` must be cut into, in an acyclic graph.

    A node's piece is the most times that any path to it has left the partition.
    """
    members = set(inside)
    exits: dict[Hashable, int] = {}
    for node in nx.topological_sort(graph):
        exits[node] = max(
            (exits[p] + (p in members and node not in members) for p in graph.predecessors(node)),
            default=0,
        )
    return {node: exits[node] for node in members}


def split(mirror: Mirror, cycle: Cycle) -> dict[str, int]:
    """The piece of its partition that each node of a cycle belongs in."""
    unit: dict[str, Hashable] = {node.name: node.name for node in cycle.members}
    edges = [(name, n.name) for n in cycle.members for name in n.inputs if name in unit]
    pieces: dict[str, int] = {}
    for tag in dict.fromkeys(filter(None, (node.partition for node in cycle.members))):
        inside = [node for node in cycle.members if node.partition == tag]
        trial = unit | _glued(mirror, inside)
        graph = _quotient(trial, edges)
        if not nx.is_directed_acyclic_graph(graph):
            raise Declined(
                "every cut falls on a float tensor; graphlint.guard and LintPass unshare the "
                "dequantize nodes first"
            )
        labels = split_labels(graph, (trial[node.name] for node in inside))
        for node in inside:
            pieces[node.name] = labels[trial[node.name]]
            unit[node.name] = (tag, pieces[node.name])
    return pieces


def _glued(mirror: Mirror, inside: list[Node]) -> dict[str, Hashable]:
    """Nodes that no cut may part: a tuple and its items, and DQ, operator and Q."""
    names = {node.name for node in inside}
    quantized = any(node.op == "quantize" for node in inside)
    sets = nx.utils.UnionFind(names)
    for node in inside:
        for source in mirror.operands(node):
            if source.name in names and (node.op == "getitem" or (quantized and source.is_float)):
                sets.union(source.name, node.name)
    return {name: sets[name] for name in names}


def _quotient(unit: Mapping[str, Hashable], edges: list[tuple[str, str]]) -> nx.DiGraph[Any]:
    graph: nx.DiGraph[Any] = nx.DiGraph((unit[a], unit[b]) for a, b in edges if unit[a] != unit[b])
    graph.add_nodes_from(unit.values())
    return graph
