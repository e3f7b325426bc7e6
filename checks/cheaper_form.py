"""An operator takes fewer cycles in a form that a plugin has added.

A [form](writing-a-rule.md#a-form) needs no rule of its own. Under `--fix` it is tried on every operator
that it applies to, and kept where Vela estimates fewer cycles. Only changes are reported.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import cycles_by_node
from graphlint.rules.forms import rewrites_of
from graphlint.rules.registry import free_forms


@rule("cheaper-form", ("tosa",), cost=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not context.settings.fix or not (rewrites := rewrites_of(free_forms())):
        return
    from graphlint.search.descent import rewritten

    cycles = cycles_by_node(graph, context)
    for node in graph.nodes:
        if node.inputs and cycles and any(rewritten(graph, node, rewrites)):
            message = f"{node.op} has a cheaper form"
            yield Fault(
                message, [node], fix="use it", cycles=cycles.get(node.name, 0), only_if_fixed=True
            )
