"""A large graph in pieces for the reference model, which holds every tensor at four bytes an element or more."""

from __future__ import annotations

import math
from dataclasses import replace

from ..formats.tosa_writer import is_writable
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from .ops import dims, with_size
from .windows import is_wide, part, returning

#: About how many elements the narrow results of one piece have together.
MAX_ELEMENTS = 2**21
_MAX_SLICES = 64


def in_stretches(mirror: Mirror) -> list[Mirror]:
    """Graphs to run one after the other, or none if the whole is small. No accumulator lies between two."""
    if not is_writable(mirror) or any(mirror[name].op == "const" for name in mirror.returned):
        return []
    stretches, size = list[list[Node]](), math.inf
    for node in mirror.nodes:
        if node.inputs and (not is_wide(node) or node.name in mirror.returned):
            touched = [
                node,
                *(
                    source
                    for made in (node, *mirror.operands(node))
                    for source in mirror.operands(made)
                ),
            ]
            elements = max(math.prod(dims(value)) for value in touched if value.op != "const")
            if (size := size + elements) > MAX_ELEMENTS:
                stretches, size = [*stretches, []], elements
            stretches[-1].append(node)
    if len(stretches) < 2:
        return []
    parts = [part(mirror, nodes) for nodes in stretches]
    wanted = {*mirror.returned, *(node.name for one in parts for node in one.user_inputs)}
    results = ([node.name for node in nodes if node.name in wanted] for nodes in stretches)
    return [returning(one, names) for one, names in zip(parts, results) if names]


def one_slice(mirror: Mirror) -> tuple[Mirror, int, int] | None:
    """The graph for one index of its first axis, that axis and its size, if no value depends on another index."""
    largest = max(map(dims, mirror.nodes), key=math.prod)
    axis = next((at for at, size in enumerate(largest) if size > 1), 0)
    if math.prod(largest) <= MAX_ELEMENTS or (count := largest[axis]) > _MAX_SLICES:
        return None

    def is_apart(node: Node) -> bool:
        shape = dims(node)
        if len(shape) != len(largest) or shape[axis] not in (1, count):
            return False
        if node.op in ("const", "input"):
            return node.op == "input" or shape[axis] == 1
        if node.op in TOSA_REDUCTIONS:
            return bool(node.args["axis"] != axis)
        is_plain = node.op in ELEMENTWISE and not node.args.get("per_channel")
        return len(node.inputs) == len(node.args["operands"]) and (
            is_plain or (node.op == "matmul" and not axis)
        )

    if not all(map(is_apart, mirror.nodes)) or any(
        dims(mirror[name])[axis] == 1 for name in mirror.returned
    ):
        return None
    nodes = [replace(node, shape=with_size(dims(node), axis, 1)) for node in mirror.nodes]
    return replace(mirror, nodes=nodes), axis, count
