"""Evening out a tensor's channels: the layers that make it scale the weak ones up, and those that read it undo that.

Between them may lie whatever commutes with a positive gain for each channel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from ...analysis.state import constants
from ...ir.mirror import Mirror, Node
from ...ir.operators import is_in_place, may_alias
from ...ir.sizes import static
from .layers import channel_axis, layers, read_once, stored
from .running import EdgeRunner, Episode

_BY_ELEMENT = "relu", "leaky_relu", "identity", "dropout", "neg", "abs"
#: With the number of last axes that each works along.
_POOLS = {
    f"{kind}_pool{rank}d": rank for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2, 3)
}
#: The powers of the channels' ratios that are tried.
_STRENGTHS = 0.5, 0.75, 1.0
#: No channel is scaled up to more than this share of the largest, since new data may make it larger.
_ROOM = 4.0
_LARGEST_RATIO, _WORTHWHILE = 256.0, 0.9


@dataclass(eq=False)
class _Group:
    """Tensors that carry the same channels, each with its axis from the end."""

    axes: dict[str, int]
    #: The stored tensors that scale with the channels, each with its axis.
    makers: dict[str, int]
    readers: list[Node] = field(default_factory=list)
    #: Whether anything else reads one of the tensors.
    is_open: bool = False


def equalized(graph: Mirror, episodes: Sequence[Episode]) -> dict[str, torch.Tensor]:
    """New values for stored tensors. The model computes the same."""
    groups = _Groups(graph).closed()
    statistics, changed = _Statistics(graph, groups), dict[str, torch.Tensor]()
    for episode in episodes:
        own = statistics.at_start_of(episode)
        for call in episode.calls:
            own.results(call)

    def value(name: str) -> torch.Tensor:
        return changed[name] if name in changed else stored(graph, name)

    for group in groups:
        weights = [_by_channel(layer, value(layer.inputs[1])) for layer in group.readers]
        if (gains := _best_gains(group, weights, statistics)) is None:
            continue
        for layer, weight in zip(group.readers, weights):
            undone = weight / gains.reshape(len(weight), 1, -1, 1)
            changed[layer.inputs[1]] = undone.reshape(value(layer.inputs[1]).shape)
        for name, axis in group.makers.items():
            changed[name] = (value(name).movedim(axis, -1) * gains).movedim(-1, axis)
    return changed


def _by_channel(layer: Node, weight: torch.Tensor) -> torch.Tensor:
    """With the axes: group, output channel, input channel, tap."""
    groups = layer.args.get("groups", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _best_gains(
    group: _Group, weights: Sequence[torch.Tensor], statistics: _Statistics
) -> torch.Tensor | None:
    """Every tensor limits them: a channel that a ReLU has hidden in calibration may show on new data."""
    peaks = torch.stack([statistics.peaks[name] for name in group.axes])
    ratios = (peaks.amax(1, True) / peaks).nan_to_num(math.inf, math.inf).amin(0) / _ROOM
    ratios = ratios.nan_to_num(1, 1).clamp(1, _LARGEST_RATIO)

    def noise(gains: torch.Tensor) -> float:
        """In the readers' results, from rounding their input and their weights."""
        total = 0.0
        for layer, weight in zip(group.readers, weights):
            own, source = gains.reshape(len(weight), 1, -1, 1), layer.inputs[0]
            powers = torch.stack(statistics.squares[source]).mean(0).reshape(own.shape) * own**2
            weight = weight / own
            total += float((statistics.peaks[source].max() / 2) ** 2 * weight.square().sum())
            total += float((weight.abs().amax((2, 3), True) ** 2 * powers).sum()) * weight.shape[3]
        return total

    best = min((ratios**strength for strength in _STRENGTHS), key=noise)
    return best if noise(best) < _WORTHWHILE * noise(torch.ones_like(best)) else None


class _Statistics(EdgeRunner):
    """Each channel's largest value, and its mean square in each call."""

    def __init__(self, graph: Mirror, groups: Sequence[_Group]) -> None:
        super().__init__(graph, {})
        self.axes = {name: axis for group in groups for name, axis in group.axes.items()}
        self.peaks: dict[str, torch.Tensor] = {}
        self.squares: dict[str, list[torch.Tensor]] = {}

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if n.name in self.axes:
            rows = value.movedim(self.axes[n.name], 0).float()
            rows = rows.reshape(len(rows), -1)
            peaks = rows.abs().amax(1)
            self.peaks[n.name] = torch.maximum(peaks, self.peaks.get(n.name, peaks))
            self.squares.setdefault(n.name, []).append(rows.square().mean(1))
        return value


class _Groups:
    def __init__(self, graph: Mirror) -> None:
        self.graph, self.of = graph, dict[str, _Group]()
        plain = {layer for layer in layers(graph) if "transpose" not in layer.op}
        for node in graph.nodes:
            followed = self._layer(node) if node in plain else self._other(node)
            for name in node.inputs:
                if name in self.of and name not in followed:
                    self.of[name].is_open = True
            if node.name in self.of and node.name in graph.returned:
                self.of[node.name].is_open = True

    def closed(self) -> list[_Group]:
        return [g for g in dict.fromkeys(self.of.values()) if g.readers and not g.is_open]

    def _axis(self, name: str) -> int | None:
        return self.of[name].axes[name] if name in self.of else None

    def _layer(self, node: Node) -> Sequence[str]:
        axis, source = channel_axis(self.graph, node), node.inputs[0]
        self.of[node.name] = _Group({node.name: axis}, dict.fromkeys(node.inputs[1:], 0))
        if self._axis(source) != axis:
            return ()
        self.of[source].readers.append(node)
        return (source,)

    def _other(self, node: Node) -> Sequence[str]:
        """Gives the operands whose gains pass through it."""
        op, sources = node.op.removesuffix("_"), [n for n in node.inputs if n in self.of]
        if node.shape is None or not node.is_float or node.name in constants(self.graph):
            return ()
        if is_in_place(node) and self._has_other_names(self.graph.operand(node)):
            return ()
        if op in ("add", "sub", "mul") and len(node.inputs) == 2:
            return self._product(node) if op == "mul" else self._sum(node)
        if sources != [*node.inputs] or len(sources) != 1:
            return ()
        axis = _axis_after(node, self.graph[sources[0]], self.of[sources[0]].axes[sources[0]])
        return () if axis is None else self._passes(node, sources[0], axis)

    def _has_other_names(self, value: Node) -> bool:
        """A write in place would show under those too."""
        return len(self.graph.users(value)) > 1 or (may_alias(value) and not is_in_place(value))

    def _passes(self, node: Node, source: str, axis: int) -> Sequence[str]:
        if (node.shape or ())[axis] != (self.graph[source].shape or ())[self._axis(source) or 0]:
            return ()
        self.of[node.name] = self.of[source]
        self.of[source].axes[node.name] = axis
        return (source,)

    def _product(self, node: Node) -> Sequence[str]:
        for name in node.inputs:
            if vector := self._vector(name, node):
                self.of[node.name] = _Group({node.name: vector[1]}, {vector[0]: vector[2]})
                return ()
        first, second = sorted(self.graph.operands(node), key=lambda n: n.shape != node.shape)
        if first.name not in self.of or self.of[first.name] is self.of.get(second.name):
            return ()
        return self._passes(node, first.name, self.of[first.name].axes[first.name])

    def _sum(self, node: Node) -> Sequence[str]:
        first, second = sorted(node.inputs, key=lambda name: name not in self.of)
        if not (axis := self._axis(first)):
            return ()
        vector, group = self._vector(second, node), self.of[first]
        if vector and vector[1] == axis and self._passes(node, first, axis):
            group.makers[vector[0]] = vector[2]
            return (first,)
        sizes = {(self.graph[name].shape or ())[axis] for name in node.inputs if self._axis(name)}
        if self._axis(second) != axis or len(sizes) > 1:
            return ()
        if (other := self.of[second]) is not group:
            group.axes |= other.axes
            group.makers |= other.makers
            group.readers += other.readers
            group.is_open |= other.is_open
            self.of |= dict.fromkeys(other.axes, group)
        return *self._passes(node, first, axis), second

    def _vector(self, name: str, reader: Node) -> tuple[str, int, int] | None:
        """A stored tensor with one value for each channel: its name, the reader's axis, and its own."""
        node = operand = self.graph[name]
        while node.op == "reshape" and len(self.graph.users(node)) == 1:
            node = self.graph.operand(node)
        if node.name not in read_once(self.graph):
            return None
        axes = [
            [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
            for shape in (operand.shape or (), node.shape or ())
        ]
        return (node.name, axes[0][0], axes[1][0]) if len(axes[0]) == len(axes[1]) == 1 else None


def _axis_after(node: Node, source: Node, axis: int) -> int | None:
    """Where an operator of one tensor puts its channels, if it treats each on its own."""
    op, before, after = node.op.removesuffix("_"), static(source.shape), static(node.shape)
    is_scaling = op == "mul" or (op == "div" and not node.args.get("rounding_mode"))
    if op in _BY_ELEMENT or is_scaling:
        return axis
    if op in _POOLS:
        return axis if -axis > _POOLS[op] else None
    if op == "pad":
        return axis if -axis > len(node.args["pad"]) // 2 and not node.args.get("value") else None
    if op not in ("permute", "reshape", "mean", "sum") or before is None or after is None:
        return None
    # On a tensor of the channels' numbers, the operator shows it.
    numbers = torch.arange(1.0, before[axis] + 1).reshape(-1, *[1] * (-axis - 1)).expand(before)
    result = node.origin.target(numbers.contiguous(), *node.origin.args[1:], **node.origin.kwargs)
    result = result / (math.prod(before) // max(math.prod(after), 1) if op == "sum" else 1)
    wanted = torch.arange(1.0, before[axis] + 1)
    fits = (a for a in range(-len(after), 0) if after[a] == before[axis])
    return next((a for a in fits if torch.allclose(result.movedim(a, -1), wanted, 1e-4)), None)
