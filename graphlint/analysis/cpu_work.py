"""The operators that a partitioned or compiled program runs outside its delegates."""

from __future__ import annotations

from ..ir.mirror import Mirror, Node
from .state import constants

XNNPACK = "XnnpackBackend"
_PLUMBING = (
    "input", "stored", "delegate", "getitem", "quantize", "dequantize", "move", "copy_", "index_put_",
    "sym_size",
)  # fmt: skip


def backends_in(graph: Mirror) -> set[str]:
    return {node.marks.delegate.backend for node in graph.nodes if node.marks.delegate}


def calls_on_cpu(graph: Mirror) -> list[list[Node]]:
    """For each operator of the model's source, the nodes that do its work."""
    updates = {node for _, spec, node in graph.slots if spec.is_mutation and node.op == "identity"}
    calls: dict[object, list[Node]] = {}
    for node in graph.nodes:
        is_work = not (
            node.op in _PLUMBING
            or "assert" in node.op
            or node.op.startswith(("executorch_prim", "memory."))
        )
        is_folded = (
            graph.stage == "edge" and node.name in constants(graph) and not node.marks.rejected
        )
        if is_work and not is_folded and node not in updates:
            calls.setdefault((node.marks.call or node.name, node.source), []).append(node)
    return list(calls.values())
