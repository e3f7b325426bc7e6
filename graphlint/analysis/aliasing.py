"""Which values share memory, and which of them are overwritten."""

from __future__ import annotations

from ..mirror import Mirror, Node
from ..operators import may_alias, written_operands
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
    owner = storage(mirror)
    written = {owner[name] for node in mirror.nodes for name in written_operands(node)}
    return frozenset(name for name in owner if owner[name] in written)


def is_steady(mirror: Mirror, node: Node) -> bool:
    """Whether a node gives the same value wherever in the program it is computed."""
    changing = volatile(mirror)
    return not changing or (node.name not in changing and changing.isdisjoint(node.inputs))
