"""The parts of an output that joins several tensors, such as a detector's boxes and scores."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import fx

from ...analysis import once
from ...analysis.state import constants
from ...analysis.tally import Parts
from ...ir.mirror import Mirror, Node, Ref
from ...ir.operators import DATA_MOVEMENT
from ...ir.sizes import static

#: More tensors than this come from a loop, and those of one line are then one part.
_FEW = 8


@once
def joined_parts(graph: Mirror) -> Parts:
    results = [end for end, spec in zip(graph.outputs, graph.output_specs) if not spec.is_mutation]
    found = {
        slot: _parts_of(graph, graph[end.name])
        for slot, end in enumerate(results)
        if isinstance(end, Ref) and graph[end.name].is_float
    }
    return {slot: parts for slot, parts in found.items() if len(parts) > 1}


def _parts_of(graph: Mirror, result: Node) -> dict[str, Any]:
    """The moves that lead to a result are run on tensors that hold their sources' numbers."""
    moves, sources = _moves_before(graph, result)
    if len(sources) < 2 or any(static(source.shape) is None for source in sources):
        return {}
    values = {n.origin: torch.full(static(n.shape), float(at)) for at, n in enumerate(sources)}
    for move in (node.origin for node in moves):
        args, kwargs = fx.map_arg((move.args, move.kwargs), values.__getitem__)
        values[move] = move.target(*args, **kwargs)
    numbers, kinds = values[result.origin].numpy(), dict[Any, list[int]]()
    for at, node in enumerate(sources):
        if node.name not in constants(graph):
            kinds.setdefault((node.op, node.source if sources[_FEW:] else at), []).append(at)
    parts, seen = {}, Counter[str]()
    for (op, _), own in kinds.items():
        seen[op] += 1
        parts[op if seen[op] == 1 else f"{op} {seen[op]}"] = np.isin(numbers, own)
    return parts


def _moves_before(graph: Mirror, result: Node) -> tuple[list[Node], list[Node]]:
    """Those, and the tensors that they start from, in program order."""
    reached, moves, sources = {result.name}, [], []
    for node in reversed(graph.nodes):
        if node.name not in reached:
            continue
        # What `getitem` takes from a `split` is moved, and what it takes from a `topk` is not.
        maker = graph.operand(node) if node.op == "getitem" else node
        operands = graph.operands(maker)
        if maker.op in DATA_MOVEMENT and all(o.is_float or o.shape is None for o in operands):
            moves.append(node)
            reached.update(node.inputs)
        else:
            sources.append(node)
    if any(source.shape is None for source in sources):
        return [], []
    return moves[::-1], sources[::-1]
