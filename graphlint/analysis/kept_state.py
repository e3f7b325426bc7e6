"""How a quantized program reads and writes its state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node
from .quantization import grid_of
from .state import mutated_buffers

_COPIES = ("copy", "identity")


class Use(NamedTuple):
    """One method's use of a float buffer. A grid is None where floats are read or written."""

    buffer: Node
    reads: list[Grid | None]
    #: The output that holds its new value, that value without the copies after it, and its grid.
    slot: int | None = None
    value: Node | None = None
    written: Grid | None = None


def use_of(graph: Mirror, target: str) -> Use:
    buffer = graph.by_target[target]
    readers = [
        user for user in graph.users(buffer) if not _only_takes_the_shape(graph, user, buffer)
    ]
    reads = [grid_of(user) if user.op == "quantize" else None for user in readers]
    for slot, spec, node in graph.slots:
        if spec.is_mutation and spec.target == target:
            while node.op in _COPIES and graph[node.inputs[-1]].type == node.type:
                node = graph[node.inputs[-1]]
            return Use(
                buffer, reads, slot, node, grid_of(node) if node.op == "dequantize" else None
            )
    return Use(buffer, reads)


def _only_takes_the_shape(graph: Mirror, user: Node, buffer: Node) -> bool:
    return user.op == "copy" and user.inputs[-1] != buffer.name and not graph.users(user)


def grids_of(uses: Sequence[Use]) -> tuple[set[Grid | None], set[Grid | None]]:
    """Those that the buffer is read in, and those that it is written in."""
    return {grid for use in uses for grid in use.reads}, {u.written for u in uses if u.value}


def row_writes(graph: Mirror) -> Iterator[tuple[int, Node, Node]]:
    """The slots, buffers and writes where some rows of integers change, and nothing reads the old ones."""
    for slot, spec, node in graph.slots:
        buffer = mutated_buffers(graph).get(spec.target or "") if spec.is_mutation else None
        if not buffer or buffer.is_float or node.op != "quantize":
            continue
        if (write := graph.operand(node)).op != "index_put" or write.args.get("accumulate"):
            continue
        old, *indices, rows = graph.operands(write)
        is_alone = graph.users(buffer) == [old] and graph.users(old) == [write]
        if not is_alone or not grid_of(old) == grid_of(rows) == grid_of(node) or len(indices) != 1:
            continue
        # The runtime's kernel takes a list of positions along one axis, and broadcasts nothing.
        axis, shape = len(write.args["indices"]) - 1, buffer.shape or ()
        whole_rows = *shape[:axis], *(indices[0].shape or ()), *shape[axis + 1 :]
        if (
            rows.shape == whole_rows
            and len(whole_rows) == len(shape)
            and "int" in (indices[0].dtype or "")
        ):
            yield slot, buffer, write
