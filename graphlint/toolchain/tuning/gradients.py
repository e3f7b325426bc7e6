"""How an error in each operand reaches the outputs, from one backward pass for all of them.

The outputs are summed with random signs. An operand's error, multiplied by its gradient and summed,
then has the outputs' noise as its mean square.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from ...analysis.state import mutated
from ...errors import Declined, first_line
from ...ir.call import Call
from ...ir.mirror import Mirror
from ...ir.selection import SELECTIONS
from ...progress import counted
from ..accuracy.parts import joined_parts
from ..accuracy.selections import deciding
from .running import Edge, EdgeRunner, Episode

#: Gets the number of an episode, an edge, the operand on it and its gradient.
Visit = Callable[[int, Edge, torch.Tensor, torch.Tensor], None]


def visit_gradients(
    graph: Mirror, episodes: Sequence[Episode], edges: Collection[Edge], visit: Visit
) -> None:
    """Raises Declined for a graph that torch cannot differentiate."""
    changes: dict[Edge, Any] = {}
    runner, signs = _Judged(graph, changes), torch.Generator().manual_seed(0)
    powers: dict[Any, float] = defaultdict(float)
    for episode in episodes:
        for key, values in runner.at_start_of(episode).judged(episode.calls):
            powers[key] += float(values.square().sum()) / len(episodes)
    for number, episode in enumerate(counted(episodes, "call")):
        changes |= {edge: partial(_tapped, partial(visit, number, edge)) for edge in edges}
        has_writes = bool(mutated(graph))
        with (
            torch.enable_grad(),
            torch.autograd.graph.allow_mutation_on_saved_tensors() if has_writes else nullcontext(),
        ):
            sums = [
                values @ torch.randn(len(values), generator=signs).sign() / powers[key] ** 0.5
                for key, values in runner.at_start_of(episode).judged(episode.calls)
                if powers[key] and values.requires_grad
            ]
            try:
                torch.autograd.backward(sums)
            except RuntimeError as error:
                raise Declined(f"the model has no gradient: {first_line(error)}") from error


def _tapped(visit: Callable[[Any, Any], None], value: torch.Tensor) -> torch.Tensor:
    """A copy, as a quantized operator gets one."""
    own = (value if value.requires_grad else value.detach().requires_grad_()).clone()
    before = value.detach().float().clone()

    def hook(gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            visit(before, gradient.float().nan_to_num(0, 0, 0))

    own.register_hook(hook)
    return own


class _Judged(EdgeRunner):
    def __init__(self, graph: Mirror, changes: Any) -> None:
        super().__init__(graph, changes)
        ranked = (n.inputs[0] for n in graph.nodes if n.op in SELECTIONS and len(n.inputs) == 1)
        self.watched = {*deciding(graph), *ranked}

    def kept(self, value: Any) -> Any:
        return value.clone()

    def judged(self, calls: Sequence[Call]) -> Iterator[tuple[Any, torch.Tensor]]:
        """The floats that accuracy is measured on, each under a key of its own."""
        for call in calls:
            for slot, value in enumerate([*self.results(call), *self.seen.values()]):
                if not torch.is_tensor(value) or not value.is_floating_point():
                    continue
                parts = joined_parts(self.mirror).get(slot, {})
                pieces = {name: value[torch.from_numpy(mask)] for name, mask in parts.items()}
                for name, piece in (pieces or {"": value}).items():
                    yield (slot, name), piece[piece.isfinite()].float()
