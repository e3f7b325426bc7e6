"""Finding the first pass after which a fault holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..analysis.verifier import is_sound
from ..findings import Finding
from ..ir.mirror import Mirror, Node, Ref
from ..rules import Context, all_rules
from .find import find

Steps = Sequence[tuple[str, Mirror]]
_EXCERPT = 4


def with_signature(snapshot: Mirror, start: Mirror) -> Mirror:
    """A pass over a bare graph has no signature: the program's is carried along by position."""
    if any(spec.role != "user" for spec in snapshot.input_specs + snapshot.output_specs):
        return snapshot
    inputs = [node for node in snapshot.nodes if node.op == "input"]
    named = [spec for spec in start.input_specs if spec.name]
    if len(inputs) == len(named):
        input_specs = [replace(spec, name=node.name) for spec, node in zip(named, inputs)]
    else:
        # Passes add and drop constants, never the user's inputs.
        made_up = replace(snapshot.input_specs[0], role="constant") if inputs else None
        input_specs = [
            start.spec_of.get(n.name) or replace(made_up, name=n.name) for n in inputs if made_up
        ]
    output_specs = snapshot.output_specs
    if len(snapshot.outputs) == len(start.outputs):
        names = [value.name if isinstance(value, Ref) else None for value in snapshot.outputs]
        output_specs = tuple(
            replace(spec, name=name) for spec, name in zip(start.output_specs, names)
        )
    return replace(snapshot, input_specs=tuple(input_specs), output_specs=output_specs)


def blame_by_rule(finding: Finding, start: Mirror, steps: Steps, context: Context) -> None:
    """Set `introduced_by` if the finding's own rule is quiet at first and speaks after some pass."""
    rule = all_rules().get(finding.rule)
    if rule is None:
        return
    context = replace(context, before=start, oracle=None)

    def culprits(graph: Mirror) -> list[Node] | None:
        if rule.name != "malformed-graph" and not is_sound(graph):
            return None
        hits = [hit for hit in find(graph, context, [rule]) if hit.rule == rule.name]
        hits = [hit for hit in hits if finding.severity != "error" or hit.fault.severity == "error"]
        here = [hit for hit in hits if not rule.cost or hit.source == finding.source]
        return list(here[0].fault.nodes) if here else None

    blame(finding, start, steps, culprits)


def blame(
    finding: Finding, start: Mirror, steps: Steps, culprits: Callable[[Mirror], list[Node] | None]
) -> None:
    """The culprit is the pass since which the fault has held: later passes undo some earlier ones."""
    if culprits(start) is not None:
        return
    graphs = [start, *(with_signature(graph, start) for _, graph in steps)]
    last = next((i for i in range(len(steps), 0, -1) if culprits(graphs[i]) is not None), None)
    if last is None:
        return
    first = last
    while first > 1 and culprits(graphs[first - 1]) is not None:
        first -= 1
    before, after = graphs[first - 1], graphs[first]
    nodes = culprits(after) or []
    finding.introduced_by = steps[first - 1][0]
    finding.notes["before"] = _excerpt(before, _counterparts(before, nodes))
    finding.notes["after"] = _excerpt(after, nodes)


def _counterparts(before: Mirror, nodes: Sequence[Node]) -> list[Node]:
    returned = [
        before[v.name] for v in before.outputs if isinstance(v, Ref) and v.name in before.by_name
    ]
    handles = {node.marks.get("handle") for node in nodes} - {None}
    same = [node for node in before.nodes if node.marks.get("handle") in handles]
    named = [before[node.name] for node in nodes if node.name in before.by_name]
    return list(dict.fromkeys((same or named) + returned))


def _excerpt(graph: Mirror, nodes: Sequence[Node]) -> str:
    lines = [node.describe() for node in dict.fromkeys(nodes)][:_EXCERPT]
    return "\n".join([*lines, f"return {', '.join(map(str, graph.outputs[:8]))}"])
