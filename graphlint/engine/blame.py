"""Finding the pass that introduced a fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..analysis.history import Steps, onset
from ..analysis.verifier import is_sound
from ..findings import Finding
from ..ir.mirror import Mirror, Node, Ref
from ..rules import Context, all_rules
from ..rules.services import Passes
from .find import find

_EXCERPT = 4


def needs_vela(finding: Finding, graph: Mirror, context: Context) -> bool:
    """Vela compiles no graph between two passes, so none of those can be blamed for such a finding."""
    rule = all_rules().get(finding.rule)
    if not rule or finding.stage != "tosa":
        return False
    return not any(find(graph, replace(context.without(Passes), oracle=None), [rule]))


def blame_by_rule(finding: Finding, start: Mirror, steps: Steps, context: Context) -> None:
    """Set `introduced_by` if the finding's own rule is quiet at first and speaks after some pass."""
    rule = all_rules().get(finding.rule)
    if rule is None:
        return
    context = replace(context.without(Passes), before=start, oracle=None)

    def culprits(graph: Mirror) -> list[Node] | None:
        if not rule.reads_malformed and not is_sound(graph):
            return None
        hits = [hit for hit in find(graph, context, [rule]) if hit.rule == rule.name]
        hits = [hit for hit in hits if finding.severity != "error" or hit.fault.severity == "error"]
        here = [hit for hit in hits if not rule.cost or hit.source == finding.source]
        return list(here[0].fault.nodes) if here else None

    blame(finding, start, steps, culprits)


def blame(
    finding: Finding, start: Mirror, steps: Steps, culprits: Callable[[Mirror], list[Node] | None]
) -> None:
    found = onset(start, steps, lambda graph: culprits(graph) is not None)
    if found is None:
        return
    finding.introduced_by, before, after = found
    nodes = culprits(after) or []
    finding.notes["before"] = _excerpt(before, _counterparts(before, nodes))
    finding.notes["after"] = _excerpt(after, nodes)


def _counterparts(before: Mirror, nodes: Sequence[Node]) -> list[Node]:
    returned = [
        before[v.name] for v in before.outputs if isinstance(v, Ref) and v.name in before.by_name
    ]
    handles = {node.marks.handle for node in nodes} - {None}
    same = [node for node in before.nodes if node.marks.handle in handles]
    named = [before[node.name] for node in nodes if node.name in before.by_name]
    return list(dict.fromkeys((same or named) + returned))


def _excerpt(graph: Mirror, nodes: Sequence[Node]) -> str:
    lines = [node.describe() for node in dict.fromkeys(nodes)][:_EXCERPT]
    return "\n".join([*lines, f"return {', '.join(map(str, graph.outputs[:8]))}"])
