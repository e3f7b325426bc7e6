"""A large TOSA graph as a row of sections, cut where one tensor is all that goes on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..analysis.state import constants
from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from .windows import cut_out, is_heavy, is_wide


@dataclass(frozen=True, eq=False)
class Section:
    graph: Mirror
    #: The bytes of the tensors that wait in memory meanwhile, and are none of its own.
    waiting: int


def sections(mirror: Mirror) -> list[Section]:
    """A cut depends only on the operators around it, so an edit leaves the other sections as they were."""
    fixed, found = constants(mirror), []
    last_read = {name: at for at, node in enumerate(mirror.nodes) for name in node.inputs}
    last_read |= dict.fromkeys(mirror.returned, len(mirror.nodes))
    alive = list(mirror.user_inputs)
    for run in _runs(mirror):
        inside = list(run)
        for node in inside:
            inside += (own for own in mirror.operands(node) if own.name in fixed and own.inputs)
        graph = cut_out(mirror, {node.name for node in inside}, returns_constants=False)
        end = mirror.position[run[-1].name]
        alive = [node for node in (*alive, *run) if last_read.get(node.name, 0) > end]
        waiting = sum(node.bytes for node in alive if node.name not in graph.by_name)
        found.append(Section(graph, waiting))
    return found


def _runs(mirror: Mirror) -> Iterator[list[Node]]:
    """A mask that all layers read does not hold them together."""
    fixed = constants(mirror)
    computed = [node for node in mirror.nodes if node.inputs and node.name not in fixed]
    last_read = {name: at for at, node in enumerate(computed) for name in node.inputs}
    start = busy_until = 0
    for at, node in enumerate(computed):
        if busy_until <= at and _is_stored(mirror, node):
            yield computed[start : at + 1]
            start = at + 1
        if (end := last_read.get(node.name, at)) - at < len(computed) // 2:
            busy_until = max(busy_until, end)
    if start < len(computed):
        yield computed[start:]


def _is_stored(mirror: Mirror, node: Node) -> bool:
    """Whether Vela is unlikely to gain from computing it together with its readers."""
    readers = mirror.users(node)
    is_plain = not is_wide(node) and node.op not in DATA_MOVEMENT
    return is_plain and (len(readers) > 1 or any(map(is_heavy, readers)))
