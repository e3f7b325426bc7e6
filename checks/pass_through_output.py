"""A delegate's output is just its input.

A clone, or moves that cancel, leave nothing for the NPU to write. Vela then stops with "does not
have any writers".

    return a.clone(), self.fc(b)

The fix has the NPU copy the tensor with an operation that Vela keeps.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.moves import route_of
from graphlint.plugin import Context, Fault, Mirror, rule


@rule("pass-through-output", ("tosa",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[int]]:
    if graph.dialect != "tosa" or (context.lowering and not context.for_npu):
        return
    for slot, _, node in graph.slots:
        route = route_of(graph, node)
        if route.root.op != "input" or route.shuffles:
            continue
        # Vela copes with some spellings of a copy, so where it can be asked, it is.
        if node.op == "input" or (context.oracle and context.oracle.try_price(graph) is None):
            earlier = [n for i, _, n in context.before.slots if i == slot] if context.before else []
            message = f"the delegate's output {slot} is its input {graph.user_inputs.index(route.root)}, unchanged"
            nodes = (
                [*(n for e in earlier for n in (e, *context.before.operands(e))), node]
                if context.before
                else [node]
            )
            yield Fault(message, nodes, "error", fix="copy it on the NPU", plan=slot)
