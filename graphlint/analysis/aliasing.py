"""Which values share memory, and which of them are overwritten."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.mirror import Mirror, Node
from ..ir.operators import is_in_place, is_view_or_copy, may_alias, may_share, written_operands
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
    return _sharing(mirror, [name for node in mirror.nodes for name in written_operands(node)])


@once
def seen_to_change(mirror: Mirror) -> frozenset[str]:
    """The volatile values, without temporaries that only their writer reads, as in `relu_(conv(x))`."""
    fresh: set[str] = set()
    written = []
    for node in mirror.nodes:
        targets = written_operands(node)
        is_unseen = (
            is_in_place(node)
            and len(targets) == 1
            and targets[0] in fresh
            and targets[0] not in mirror.returned
            and len(mirror.users(mirror[targets[0]])) == 1
        )
        written += [] if is_unseen else targets
        if is_unseen or (node.inputs and not may_share(node)):
            fresh.add(node.name)
    return _sharing(mirror, written)


def _sharing(mirror: Mirror, waiting: list[str]) -> frozenset[str]:
    found = set(waiting)
    for name in waiting:
        node = mirror[name]
        shared = node.inputs[:1] if is_in_place(node) else node.inputs
        related = [*(shared if may_share(node) else ())]
        views = (user for user in mirror.users(node) if may_share(user))
        related += [v.name for v in views if not is_in_place(v) or v.inputs[0] == name]
        waiting += [other for other in related if other not in found]
        found.update(related)
    return frozenset(found)


@once
def escaping(mirror: Mirror) -> frozenset[str]:
    """Values whose memory the caller may get, or that a write-back copies into the state."""
    writes = [node for node in mirror.nodes if node.op == "copy_" and len(node.inputs) == 2]
    stored = [node.inputs[1] for node in writes if mirror[storage(mirror)[node.name]].op == "input"]
    return _upstream(mirror, [*mirror.returned, *stored], may_share)


@once
def needs_its_strides(mirror: Mirror) -> frozenset[str]:
    """Values whose strides decide whether a later write reaches them, or what an operator reads."""
    changing = volatile(mirror)
    readers = [
        node
        for node in mirror.nodes
        if node.op.startswith("as_strided") or (node.name in changing and is_view_or_copy(node))
    ]
    return _upstream(mirror, [name for node in readers for name in node.inputs], lambda _: True)


def _upstream(mirror: Mirror, names: list[str], through: Callable[[Node], bool]) -> frozenset[str]:
    found = set(names)
    for name in names:
        more = [source for source in mirror[name].inputs if source not in found]
        if through(mirror[name]):
            names += more
            found.update(more)
    return frozenset(found)


def can_move(mirror: Mirror, node: Node) -> bool:
    """Whether a node may be computed elsewhere, and in another layout."""
    return is_steady(mirror, node) and node.name not in needs_its_strides(mirror)


def is_steady(mirror: Mirror, node: Node) -> bool:
    """Whether a node gives the same value wherever in the program it is computed."""
    changing = volatile(mirror)
    return not changing or (node.name not in changing and changing.isdisjoint(node.inputs))
