"""Vela's cycles by operator, for the rules about cost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ..ir.mirror import Mirror, Node
from .context import Context

#: A microsecond or two: less is not worth a warning, however small the model.
MIN_CYCLES = 1000


def cycles_by_node(mirror: Mirror, context: Context) -> Mapping[str, int]:
    """Empty unless the graph is on its way to Vela, and Vela can compile it."""
    price = (
        context.oracle.try_price(mirror) if context.oracle and mirror.dialect == "tosa" else None
    )
    return price.by_node if price else {}


def costly(mirror: Mirror, context: Context, *ops: str) -> Iterator[tuple[Node, int]]:
    """The operators of these kinds that take any cycles, and how many."""
    cycles = cycles_by_node(mirror, context)
    return ((n, cycles[n.name]) for n in mirror.nodes if n.op in ops and cycles.get(n.name))


def total(cycles: Mapping[str, int], nodes: Iterable[Node]) -> int:
    return sum(cycles.get(node.name, 0) for node in nodes)


def is_channel_move(mirror: Mirror, node: Node) -> bool:
    """Whether a permute turns an NCHW input into NHWC, or NHWC into an NCHW output."""
    if node.op != "permute":
        return False
    if node.args.get("perms") == (0, 2, 3, 1):
        return mirror.operand(node).op == "input"
    return node.args.get("perms") == (0, 3, 1, 2) and node.name in mirror.returned
