"""Making one model pick what another picked, so that their outputs can be compared.

A good detector that swaps two nearly equal scores returns its boxes in another order. So the scores
are judged, and all that follows is judged for the same picks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...analysis import once
from ...ir.choice import SELECTIONS, Choice
from ...ir.mirror import Mirror
from ..fx.execution import as_array


@once
def makes_choices(graph: Mirror) -> bool:
    """Whether anything reads the indices of a selection."""
    for node in (node for node in graph.nodes if node.op in SELECTIONS):
        picks = (user for user in graph.users(node) if user.op == "getitem")
        indices = [n for n in (node, *picks) if n.dtype == "int64"]
        if any(graph.users(n) or n.name in graph.returned for n in indices):
            return True
    return False


class Choosing(TorchDispatchMode):
    """Records each selection in `made`. With `leader`, it takes those indices, and records only those."""

    supports_higher_order_operators = True

    def __init__(self, leader: Sequence[Choice] | None = None) -> None:
        super().__init__()
        self.waiting = None if leader is None else list(leader)
        self.made: list[Choice] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        slot = SELECTIONS.get(getattr(func, "__name__", "").partition(".")[0])
        if slot is None or (slot and not isinstance(result, tuple)):
            return result
        own = Choice(
            as_array(args[0].clone()), as_array((result[slot] if slot else result).clone())
        )
        if self.waiting is None:
            self.made.append(own)
            return result
        if (led := next((c for c in self.waiting if c.is_like(own)), None)) is None:
            return result
        self.waiting = [choice for choice in self.waiting if choice is not led]
        self.made.append(own)
        indices = torch.tensor(led.indices).reshape(own.indices.shape).long()
        return (_picked(func, args, kwargs or {}, indices), indices) if slot else indices


def _picked(func: Any, args: Any, kwargs: Any, indices: Any) -> Any:
    names = [argument.name for argument in func._schema.arguments]
    scores, axis = args[0], (dict(zip(names, args)) | kwargs).get("dim", -1)
    kept = indices if indices.dim() == scores.dim() else indices.unsqueeze(axis)
    return scores.gather(axis, kept).reshape(indices.shape)
