"""How a quantized program reads and writes its state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node
from ..ir.sizes import Shape, product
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
    #: Whether the new value is an `index_put` on the floats themselves, which all reads follow.
    puts_floats: bool = False


def use_of(graph: Mirror, target: str) -> Use:
    buffer = graph.by_target[target]
    slots = (
        (at, node) for at, spec, node in graph.slots if spec.is_mutation and spec.target == target
    )
    slot, value = next(slots, (None, None))
    copies = []
    while value and value.op in _COPIES and graph[value.inputs[-1]].type == value.type:
        copies.append(value)
        value = graph[value.inputs[-1]]

    def grids(node: Node) -> list[Grid | None]:
        users = (user for user in graph.users(node) if user not in copies or graph.users(user))
        return [grid_of(user) if user.op == "quantize" else None for user in users]

    is_put = value and value.op == "index_put" and not value.args.get("accumulate")
    if value and is_put and set(graph.users(buffer)) - set(copies) == {value}:
        return Use(buffer, grids(value), slot, value, puts_floats=True)
    written = grid_of(value) if value and value.op == "dequantize" else None
    return Use(buffer, grids(buffer), slot, value, written)


def grids_of(uses: Sequence[Use]) -> tuple[set[Grid | None], set[Grid | None]]:
    """Those that the buffer is read in, and those that it is written in."""
    return {grid for use in uses for grid in use.reads}, {u.written for u in uses if u.value}


def row_writes(graph: Mirror) -> Iterator[tuple[int, Node, Node, Shape]]:
    """Where rows of an integer buffer change, and nothing reads the old ones. Last comes their shape."""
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
        is_list = len(whole_rows) == len(shape) and "int" in (indices[0].dtype or "")
        if is_list and rows.elements == product(whole_rows):
            yield slot, buffer, write, whole_rows


def repeated_writes(graph: Mirror) -> Iterator[tuple[Node, Node]]:
    """Rows that are put into a float copy of a buffer on the CPU, and into the buffer itself too."""
    for _, spec, in_place in graph.slots:
        if not spec.is_mutation or in_place.op != "index_put_":
            continue
        for old in (u for u in graph.users(graph.operand(in_place)) if u.op == "dequantize"):
            for write in (user for user in graph.users(old) if user.op == "index_put"):
                news = (user for user in graph.users(write) if grid_of(user) == grid_of(old))
                is_same = write.args["indices"] == in_place.args["indices"]
                yield from ((new, in_place) for new in news if is_same)
