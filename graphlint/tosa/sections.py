"""A large TOSA graph as a row of sections, cut where one tensor is all that goes on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..analysis.state import constants
from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from .windows import cut_out, is_heavy, is_wide, returning


@dataclass(frozen=True, eq=False)
class Section:
    graph: Mirror
    #: The bytes of the tensors that wait in memory meanwhile, and are none of its own.
    waiting: int


def sections(mirror: Mirror) -> list[Section]:
    """A cut depends only on the operators around it, so an edit leaves the other sections as they were."""
    placed = [node for node in mirror.nodes if node.inputs and not _goes_with_readers(mirror, node)]
    made_for = {node: _made_for(mirror, node) for node in placed}
    reads = ((name, at) for at, node in enumerate(placed) for own in made_for[node] for name in own.inputs)  # fmt: skip
    last_read, alive, found = dict(reads), list(mirror.user_inputs), []
    for run in _runs(mirror, placed, last_read):
        inside = {own.name for at in run for own in made_for[placed[at]]}
        graph = cut_out(mirror, inside)
        graph = returning(graph, [v.name for v in graph.outputs if mirror[v.name] in made_for])
        alive += (placed[at] for at in run)
        alive = [n for n in alive if n.name in mirror.returned or last_read.get(n.name, 0) >= run.stop]  # fmt: skip
        found.append(Section(graph, sum(n.bytes for n in alive if n.name not in graph.by_name)))
    return found


def _goes_with_readers(mirror: Mirror, node: Node) -> bool:
    """Arm's passes put these early, but Vela folds them or fuses them into what reads them."""
    widens = node.op == "rescale" and is_wide(node) and not is_wide(mirror.operand(node))
    return node.name not in mirror.returned and (widens or node.name in constants(mirror))


def _made_for(mirror: Mirror, node: Node) -> list[Node]:
    """The node too."""
    nodes = [node]
    for own in nodes:
        nodes += (o for o in mirror.operands(own) if o.inputs and _goes_with_readers(mirror, o))
    return nodes


def _runs(mirror: Mirror, nodes: Sequence[Node], last_read: Mapping[str, int]) -> Iterator[range]:
    """A mask that all layers read does not hold them together."""
    start = busy_until = 0
    for at, node in enumerate(nodes):
        if at == len(nodes) - 1 or (busy_until <= at and _is_stored(mirror, node)):
            yield range(start, at + 1)
            start = at + 1
        if (end := last_read.get(node.name, at)) - at < len(nodes) // 2:
            busy_until = max(busy_until, end)


def _is_stored(mirror: Mirror, node: Node) -> bool:
    """Whether Vela is unlikely to gain from computing it together with its readers."""
    readers = mirror.users(node)
    is_plain = not is_wide(node) and node.op not in DATA_MOVEMENT
    return is_plain and (len(readers) > 1 or any(map(is_heavy, readers)))
