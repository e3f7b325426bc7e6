"""Running a float graph on calibration calls, with something done to each operand on its way."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ...compat.internals import tree_leaves
from ...ir.call import Call
from ...ir.mirror import Mirror, Node
from ..fx.execution import Runner
from .layers import layers

#: The names of a tensor and of an operator that reads it.
Edge = tuple[str, str]
Change = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Episode:
    """Calls in a row, with the state before the first. Without state it is one call."""

    state: Mapping[str, torch.Tensor]
    calls: Sequence[Call]


class EdgeRunner(Runner):
    def __init__(self, graph: Mirror, changes: Mapping[Edge, Change]) -> None:
        super().__init__(graph)
        self.changes = changes
        self.values = {k: v.detach() if torch.is_tensor(v) else v for k, v in self.values.items()}

    def at_start_of(self, episode: Episode) -> EdgeRunner:
        """A runner with state of its own and the same weights."""
        own = copy.copy(self)
        own.env, own.values, own.seen = {}, dict(self.values), {}
        own.values |= {self.changing[t]: value.clone() for t, value in episode.state.items()}
        return own

    def feed(self, call: Call) -> None:
        self.start_from(getattr(call, "state", None) or {})
        names = (node.name for node in self.mirror.user_inputs)
        self.values |= dict(zip(names, copy.deepcopy(list(call))))

    def results(self, call: Call) -> list[Any]:
        """With gradients, where those are on."""
        self.feed(call)
        return list(tree_leaves(self.run(enable_io_processing=False)))

    def fetch_args_kwargs_from_env(self, n: fx.Node) -> tuple[Any, Any]:
        def operand(source: fx.Node) -> Any:
            change = self.changes.get((source.name, n.name))
            return change(self.env[source]) if change else self.env[source]

        return fx.map_arg((n.args, n.kwargs), operand)


def layer_by_layer(
    runner: EdgeRunner, episodes: Sequence[Episode]
) -> Iterator[tuple[Node, list[torch.Tensor], list[torch.Tensor]]]:
    """Each layer's input and result in every episode's first call. Later layers see changed results."""
    runners = list(map(runner.at_start_of, episodes))
    for own, episode in zip(runners, episodes):
        own.feed(episode.calls[0])
    by_node = {layer.origin: layer for layer in layers(runner.mirror)}
    for node in runner.graph.nodes:
        for own in runners:
            own.env[node] = own.run_node(node)
        if node in by_node:
            inputs = [own.env[node.args[0]] for own in runners]
            yield by_node[node], inputs, [own.env[node] for own in runners]
        for done in runner.user_to_last_uses.get(node, ()):
            for own in runners:
                del own.env[done]
