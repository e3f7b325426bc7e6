"""A partition depends on its own output.

A delegate runs as one step, so no path may leave it and come back. ExecuTorch stops with
"Invalid partition, found dependency cycles" and names no node. The usual cause is a dequantize
node with several readers, which the partitioner has to leave on the CPU.

The fix first gives each reader its own dequantize node and partitions again. If a cycle remains,
it splits the partition into the fewest pieces, at integer tensors. No operator leaves the NPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.partitions import cycles, tag_of
from graphlint.mirror import Mirror, Node
from graphlint.rules import Context, Fault, rule

_SHOWN = 12


@rule("partition-cycle", ("partition",), nested=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for cycle in cycles(graph):
        stops = [_stop(node, cycle.tag) for node in cycle.path]
        if len(stops) > _SHOWN:
            stops[_SHOWN // 2 : -_SHOWN // 2] = ["..."]
        outside = [node for node in cycle.path if tag_of(node) != cycle.tag]
        operators = [node for node in outside if node.op not in ("quantize", "dequantize")]
        yield Fault(
            f"partition {cycle.tag} depends on its own output",
            list(dict.fromkeys(operators + cycle.path)),
            "error",
            {"path": " -> ".join(stops)},
            fix="unshare dequantize nodes or split the partition; every operator stays delegated",
            plan=cycle,
        )


def _stop(node: Node, tag: str) -> str:
    return node.name if tag_of(node) == tag else f"{node.name} ({tag_of(node) or 'CPU'})"
