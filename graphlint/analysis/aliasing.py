"""Which values share memory, and which of them are overwritten."""

from __future__ import annotations

from ..ir.mirror import Mirror, Node
from ..ir.operators import FRESH, VIEWS, is_in_place, may_alias, written_operands
from . import once


@once
def storage(mirror: Mirror) -> dict[str, str]:
    """For each value, the first value whose memory it may share."""
    owner: dict[str, str] = {}
    for node in mirror.nodes:
        owner[node.name] = owner[node.inputs[0]] if may_alias(node) else node.name
    return owner


@once
def volatile(mirror: Mirror) -> frozenset[str]:
    """Values that may differ between one read and the next, because of an in-place operator."""
    waiting = [name for node in mirror.nodes for name in written_operands(node)]
    found = set(waiting)
    for name in waiting:
        node = mirror[name]
        shared = node.inputs[:1] if is_in_place(node) else node.inputs
        related = [*(shared if _may_share(node) else ())]
        views = (user for user in mirror.users(node) if _may_share(user))
        related += [v.name for v in views if not is_in_place(v) or v.inputs[0] == name]
        waiting += [other for other in related if other not in found]
        found.update(related)
    return frozenset(found)


def _may_share(node: Node) -> bool:
    """Unknown operators count as views: a missed merge is harmless, and a wrong one is not."""
    if is_in_place(node) or node.op in VIEWS:
        return may_alias(node)
    return node.op not in FRESH and not node.target.startswith("tosa.")


def is_steady(mirror: Mirror, node: Node) -> bool:
    """Whether a node gives the same value wherever in the program it is computed."""
    changing = volatile(mirror)
    return not changing or (node.name not in changing and changing.isdisjoint(node.inputs))
