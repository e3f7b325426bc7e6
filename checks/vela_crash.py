"""Vela crashes on the graph, hangs or refuses it.

graphlint runs Vela in a process of its own, so yours survives. It then asks Vela about ever smaller
parts of the graph, and names the operators that are enough to make it fail.

On Ethos-U55, Vela dies on a slice of more than four axes that is reshaped and then read with a
batch above 1, as in `q, k, v = qkv.unbind(0)`. The fix takes the slice from a view with four axes.
For any other crash it searches for an equivalent form of the operators named that Vela takes, such
as plain convolutions for a transposed one, or a very deep linear layer in parts.

Otherwise rewrite those operators, or shrink the model with `graphlint reduce` and report it.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.moves import route_of
from graphlint.errors import ToolFailed
from graphlint.plugin import Context, Fault, Mirror, Node, rule


@rule("vela-crash", ("tosa",), explains=(ToolFailed,))
def check(graph: Mirror, context: Context) -> Iterator[Fault[tuple[list[Node], list[Node]]]]:
    failure = context.failure or (
        context.oracle and graph.dialect == "tosa" and context.oracle.failure(graph)
    )
    if not isinstance(failure, ToolFailed) or _has_a_rule_of_its_own(graph):
        return
    from graphlint.tosa.culprits import culprits
    from graphlint.tosa.windows import part

    oracle = context.oracle
    prefix, few = (
        culprits(graph, lambda piece: not oracle.try_price(piece, False)) if oracle else ([], [])
    )
    said = [line for line in failure.output.splitlines() if line.strip()][-3:]
    notes = {"vela": "\n".join(said)} if said else {}
    shown = [node for node in few if node.op not in ("rescale", "const")]
    notes |= {"operators": "\n".join(node.describe() for node in shown[-6:])} if shown else {}
    fix = "rewrite these operators in a form that Vela accepts" if few else None
    message = f"Vela {' '.join(str(failure).split())[:200]}"
    evidence = part(graph, few) if few else None
    yield Fault(message, few[::-1], "error", notes, fix, plan=(prefix, few), evidence=evidence)


def _has_a_rule_of_its_own(graph: Mirror) -> bool:
    routes = [route_of(graph, node) for _, _, node in graph.slots]
    passes_through = any(route.root.op == "input" and not route.shuffles for route in routes)
    return passes_through or len(graph.returned) < len(graph.outputs)
