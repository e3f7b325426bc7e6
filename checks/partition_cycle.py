"""A partition depends on its own output.

A delegate runs as one step, so no path may leave it and come back. ExecuTorch stops with
"Invalid partition, found dependency cycles" and names no node. The usual cause is a dequantize
node with several readers, which the partitioner has to leave on the CPU.

The fix first gives each reader its own dequantize node and partitions again. If a cycle remains,
it splits the partition into the fewest pieces, at integer tensors. No operator leaves the NPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

if TYPE_CHECKING:
    from graphlint.analysis.partitions import Cycle

_SHOWN = 12


@rule("partition-cycle", ("edge", "partition"), nested=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Cycle]]:
    if graph.stage == "edge":
        yield from _shared_dequantize_nodes(graph) if context.event is Event.IN_PASS else ()
        return
    # Files hold no partitions, so plain `check` is spared the import of networkx.
    from graphlint.analysis.partitions import cycles

    for cycle in cycles(graph) if not graph.has_stale_tags else ():
        stops = [_stop(node, cycle.tag) for node in cycle.path]
        if len(stops) > _SHOWN:
            stops[_SHOWN // 2 : -_SHOWN // 2] = ["..."]
        outside = [node for node in cycle.path if node.partition != cycle.tag]
        operators = [node for node in outside if node.op not in ("quantize", "dequantize")]
        yield Fault(
            f"partition {cycle.tag} depends on its own output",
            list(dict.fromkeys(operators + cycle.path)),
            "error",
            {"path": " -> ".join(stops)},
            fix="give each reader its own dequantize node, or split the partition; no operator leaves the NPU",
            plan=cycle,
        )


def _stop(node: Node, tag: str) -> str:
    return node.name if node.partition == tag else f"{node.name} ({node.partition or 'CPU'})"


def _shared_dequantize_nodes(graph: Mirror) -> Iterator[Fault[Cycle]]:
    """`LintPass` never sees the partitions, so it goes by their usual cause."""
    for node in graph.nodes:
        if node.op == "dequantize" and len(graph.users(node)) + (node.name in graph.returned) > 1:
            message = "a dequantize node with several readers can close a cycle of partitions"
            yield Fault(message, [node], fix="give each reader its own dequantize node")
