"""Small graphs for the HTML report, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..ir.mirror import Mirror, Node

MAX_FOCUS = 10
MAX_NODES = 18
MAX_UNITS = 150


def draw_finding(
    graph: Mirror, nodes: Sequence[Node], fixed: Mirror | None, replaced: Mapping[str, str]
) -> dict[str, Any]:
    """The nodes around a finding, and what stands in their place after the fix."""
    if not nodes:
        return {}
    before = _around(graph, [node for node in nodes if node.name in graph.by_name])
    drawings = {"before": _picture(graph, before, {node.name for node in nodes})}
    if fixed:
        kept = _survivors(graph, before, fixed, replaced)
        after = _around(fixed, sorted(kept, key=lambda node: node.name in graph.by_name), graph)
        new = {node.name for node in after if node.name not in graph.by_name}
        drawings |= {"after": _picture(fixed, after, new)} if after else {}
    return drawings


def _survivors(graph: Mirror, nodes: Sequence[Node], fixed: Mirror, replaced: Any) -> list[Node]:
    """What became of some nodes, or of their nearest readers where they are gone."""
    waiting, found = list(nodes), {}
    for node in waiting:
        name = replaced.get(node.name, node.name)
        if name in fixed.by_name:
            found[name] = fixed[name]
        elif len(waiting) < 4 * MAX_NODES:
            waiting += [user for user in graph.users(node) if user not in waiting]
    return list(found.values())


def _around(graph: Mirror, focus: Sequence[Node], earlier: Mirror | None = None) -> list[Node]:
    """The focus with its neighbours. With `earlier`, every new node that hangs together with it."""
    shown = list(dict.fromkeys(focus[:MAX_FOCUS]))
    count = len(shown)
    for index, node in enumerate(shown):
        if (node.name not in earlier.by_name) if earlier else index < count:
            sources = [graph[name] for name in node.inputs if name in graph.by_name]
            fresh = [n for n in dict.fromkeys(sources + graph.users(node)) if n not in shown]
            shown += fresh[: MAX_NODES - len(shown)]
    return shown


def _picture(graph: Mirror, nodes: Sequence[Node], marked: set[str]) -> dict[str, Any]:
    index = {node.name: number for number, node in enumerate(nodes)}
    boxes = [
        {
            "title": n.op,
            "detail": n.type,
            "name": n.name,
            "marked": n.name in marked,
            "on": _side(graph, n),
        }
        for n in nodes
    ]
    edges = [[index[name], index[n.name]] for n in nodes for name in n.inputs if name in index]
    return {"nodes": boxes, "edges": edges}


def _side(graph: Mirror, node: Node) -> str:
    if graph.stage != "partition" or node.op == "input":
        return ""
    return "npu" if node.marks.tag else "cpu"


def draw_partitions(mirror: Mirror) -> dict[str, Any]:
    """Each partition as one box, with the CPU operators between them and any cycle marked."""
    from ..analysis.partitions import cycles
    from ..analysis.state import constants

    shown = [node for node in mirror.nodes if node.name not in constants(mirror)]
    members: dict[str, list[Node]] = {}
    for node in shown:
        members.setdefault(node.partition or node.name, []).append(node)
    index = {unit: number for number, unit in enumerate(list(members)[:MAX_UNITS])}
    unit_of = {n.name: index[unit] for unit in index for n in members[unit]}
    cyclic = {node.name for cycle in cycles(mirror) for node in cycle.path}
    boxes = [
        {
            "title": unit if nodes[0].partition else nodes[0].op,
            "detail": f"{len(nodes)} nodes" if nodes[0].partition else nodes[0].type,
            "name": unit,
            "marked": any(node.name in cyclic for node in nodes),
            "on": _side(mirror, nodes[0]),
        }
        for unit, nodes in ((unit, members[unit]) for unit in index)
    ]
    links = {(unit_of.get(name), unit_of.get(node.name)) for node in shown for name in node.inputs}
    edges = sorted([a, b] for a, b in links if a is not None and b is not None and a != b)
    return {"nodes": boxes, "edges": edges, "omitted": len(members) - len(index)}
