"""Making one model pick what another picked, so that their outputs can be compared.

A good detector that swaps two nearly equal scores returns its boxes in another order. So the scores
are judged, and all that follows is judged for the same picks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...analysis import once
from ...analysis.state import constants
from ...compat.internals import TorchDispatchMode, schema_of
from ...ir.mirror import Mirror, Node
from ...ir.selection import SELECTIONS, Selection
from ..fx.execution import as_array

_NOT_DECIDED = (*SELECTIONS, "quantize")


@once
def makes_selections(graph: Mirror) -> bool:
    """Whether anything reads the indices of a selection."""
    for node in (node for node in graph.nodes if node.op in SELECTIONS):
        picks = (user for user in graph.users(node) if user.op == "getitem")
        indices = [n for n in (node, *picks) if n.dtype == "int64"]
        if any(graph.users(n) or n.name in graph.returned for n in indices):
            return True
    return False


@once
def deciding(graph: Mirror) -> list[str]:
    """The floats from which comparisons and casts make boolean or integer outputs."""

    def sources(node: Node, seen: set[str]) -> Iterator[str]:
        for source in graph.operands(node):
            if source.name in constants(graph):
                continue
            # Conversion gives its own nodes no type.
            if source.is_float or source.op == "dequantize":
                yield source.name
            elif is_decided(source) and source.name not in seen:
                seen.add(source.name)
                yield from sources(source, seen)

    def is_decided(node: Node) -> bool:
        return node.shape is not None and not node.is_float and node.op not in _NOT_DECIDED

    results = (node for _, spec, node in graph.slots if not spec.is_mutation)
    return [name for node in filter(is_decided, results) for name in sources(node, set())]


class Selecting(TorchDispatchMode):
    """Records each selection in `made`. With `leader`, it takes those indices, and records only those."""

    supports_higher_order_operators = True

    def __init__(self, leader: Sequence[Selection] | None = None) -> None:
        super().__init__()
        self.waiting = None if leader is None else list(leader)
        self.made: list[Selection] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        slot = SELECTIONS.get(getattr(func, "__name__", "").partition(".")[0])
        if slot is None or (slot and not isinstance(result, tuple)):
            return result
        own = Selection(
            as_array(args[0].clone()), as_array((result[slot] if slot else result).clone())
        )
        if self.waiting is None:
            self.made.append(own)
            return result
        if (led := next((c for c in self.waiting if c.is_like(own)), None)) is None:
            return result
        self.waiting = [selection for selection in self.waiting if selection is not led]
        self.made.append(own)
        indices = torch.tensor(led.indices).reshape(own.indices.shape).long()
        return (_picked(func, args, kwargs or {}, indices), indices) if slot else indices


def _picked(func: Any, args: Any, kwargs: Any, indices: Any) -> Any:
    names = [argument.name for argument in schema_of(func).arguments]
    scores, axis = args[0], (dict(zip(names, args)) | kwargs).get("dim", -1)
    kept = indices if indices.dim() == scores.dim() else indices.unsqueeze(axis)
    return scores.gather(axis, kept).reshape(indices.shape)
