"""The graph breaks the rules that every exported program must follow.

A node reads a value that is undefined or defined later, two values share a name, the signature
disagrees with the graph, or a mutation's shape or type differs from its target's. torch stops at
the first such fault; this rule reports them all.

Export the model again, or fix the pass that `introduced_by` names. While names do not resolve,
no other rule runs on the graph.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.verifier import problems
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event


@rule(
    "malformed-graph",
    ("export", "edge", "delegate", "tosa"),
    nested=True,
    reads_malformed=True,
    events=[Event.AFTER_PASS],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for message, nodes in problems(graph):
        yield Fault(message, nodes, "error", kind=message)
