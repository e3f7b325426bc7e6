"""One tensor fills several output slots.

Returning a tensor twice is legal, so in a model this is a warning: the caller gets two names for
one buffer. It is an error where a pass collapsed slots that were distinct, and where the slots
reach TOSA as one tensor, because the runtime then binds fewer outputs than the call has.

    return y, y

The fix gives each slot a tensor of its own, by position.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.moves import route_of
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_WRAPPERS = ("identity",)


@rule("duplicate-output-slot", ("export", "edge", "delegate", "tosa"))
def check(graph: Mirror, context: Context) -> Iterator[Fault[list[int]]]:
    # A pass sees no signature, so it cannot tell a buffer's new value from an output.
    unsure = context.event is Event.IN_PASS and any(
        n.name.startswith("b_") for n in graph.user_inputs
    )
    # Vela drops identities and reshapes, and then lists what they had in common once.
    price = context.oracle.try_price(graph) if context.oracle and graph.dialect == "tosa" else None
    merged_by_vela = price is not None and len(price.outputs) < len(graph.outputs)
    filled: dict[Node, list[int]] = {}
    for slot, spec, node in graph.slots:
        # A buffer's new value may be returned too.
        if node.shape is not None and (graph.stage == "tosa" or not spec.is_mutation):
            route = route_of(graph, node) if merged_by_vela else None
            tensor = route.root if route and not route.shuffles else node
            filled.setdefault(tensor, []).append(slot)
    for node, slots in filled.items():
        if len(slots) < 2:
            continue
        named = f"outputs {', '.join(map(str, slots[:-1]))} and {slots[-1]}"
        if graph.stage == "tosa":
            message, severity = (
                f"{named} reach {'the NPU' if merged_by_vela else 'TOSA'} as one tensor",
                "error",
            )
        elif _were_distinct(context.before, graph, slots) or _has_orphan(graph, node):
            message, severity = f"{named} were collapsed into one tensor", "error"
        else:
            message, severity = f"{named} are the same tensor", "warning"
        fix = (
            "give each output its own tensor" if graph.stage != "delegate" and not unsure else None
        )
        yield Fault(message, [node], severity, fix=fix, plan=slots)


def _were_distinct(before: Mirror | None, graph: Mirror, slots: list[int]) -> bool:
    if before is None or len(before.outputs) != len(graph.outputs):
        return False
    return len({before.outputs[slot] for slot in slots}) > 1


def _has_orphan(graph: Mirror, node: Node) -> bool:
    """A pass that wraps slots by value, not by position, leaves its second wrapper unread."""
    if node.op not in _WRAPPERS or not node.inputs:
        return False
    twins = (user for user in graph.users(graph.operand(node)) if user.target == node.target)
    return any(not graph.users(twin) and twin.name not in graph.returned for twin in twins)
