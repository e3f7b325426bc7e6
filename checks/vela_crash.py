"""Vela crashes on the graph, hangs or refuses it.

graphlint runs Vela in a process of its own, so yours survives. It then asks Vela about ever smaller
parts of the graph, and names the operators that are enough to make it fail.

On Ethos-U55, Vela dies on a slice of more than four axes that is reshaped and then read with a
batch above 1, as in `q, k, v = qkv.unbind(0)`. The fix takes the slice from a view with four axes.
It also refuses some transposed convolutions of an image with one row or column. The fix computes
them with plain ones.

Otherwise respell the operators named, or shrink the model with `graphlint reduce` and report it.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.moves import route_of
from graphlint.errors import ToolFailed
from graphlint.plugin import Context, Fault, Mirror, Node, rule


@rule("vela-crash", ("tosa",), explains=(ToolFailed,))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node | None]]:
    failure = context.failure or (
        context.oracle and graph.dialect == "tosa" and context.oracle.failure(graph)
    )
    if not isinstance(failure, ToolFailed) or _has_a_rule_of_its_own(graph):
        return
    culprits = context.oracle.culprits(graph) if context.oracle else []
    said = [line for line in failure.output.splitlines() if line.strip()][-3:]
    notes = {"vela": "\n".join(said)} if said else {}
    shown = [node for node in culprits if node.op not in ("rescale", "const")]
    notes |= {"operators": "\n".join(node.describe() for node in shown[-6:])} if shown else {}
    fix, plan = None, None
    if any(node.op == "slice" and len(node.shape or ()) > 4 for node in culprits):
        notes["why"] = (
            "Vela mishandles a slice of more than four axes that is reshaped and then read"
        )
        fix = "take such slices from a view with four axes"
    elif [node.op for node in shown] == ["transpose_conv2d"]:
        fix, plan = "compute it with plain convolutions", shown[0]
    message = f"Vela {' '.join(str(failure).split())[:200]}"
    yield Fault(message, culprits[::-1], "error", notes, fix, plan=plan)


def _has_a_rule_of_its_own(graph: Mirror) -> bool:
    routes = [route_of(graph, node) for _, _, node in graph.slots]
    passes_through = any(route.root.op == "input" and not route.shuffles for route in routes)
    return passes_through or len(graph.returned) < len(graph.outputs)
