"""Tuning prepared copies of one float graph. What depends on that graph alone is worked out once."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cached_property, partial, reduce
from typing import Any

import torch
from torch import fx

from ...analysis.islands import fuses
from ...analysis.state import constants
from ...compat import observers
from ...compat.internals import attribute
from ...errors import Declined
from ...ir.mirror import Mirror, Node
from ...ir.operators import DATA_MOVEMENT, ELEMENTWISE, LOOKUPS, is_in_place
from ..accuracy.calibration import Calibration
from ..accuracy.recording import spread
from ..fx.execution import Runner
from .gradients import visit_gradients
from .layers import layers, store
from .ranges import Bounds, Histogram, choose_ranges, histograms_of
from .running import Change, Edge, EdgeRunner, Episode, layer_by_layer
from .weights import Results, corrected_biases, rounded_weight

#: Tuning takes as many episodes as make this many values, within the bounds below.
_VALUES, _FEWEST, _MOST = 3 * 10**8, 4, 64
_CALLS_IN_A_ROW = 8


class Tuner:
    def __init__(self, graph: Mirror, calibration: Calibration) -> None:
        self.graph, self._calibration = graph, calibration
        #: By layer and scales.
        self._weights: dict[tuple[str, bytes], torch.Tensor | None] = {}

    @cached_property
    def _survey(self) -> tuple[dict[str, Bounds], list[Episode]]:
        """The bounds of each tensor over the calls to tune on, and episodes from those."""
        runner, own = _Bounding(self.graph), self._calibration.tuning_calls
        length = _CALLS_IN_A_ROW if runner.state else 1
        sizes = (node.elements for node in self.graph.nodes if node.inputs)
        values = length * sum(size for size in sizes if isinstance(size, int))
        most = min(max(_VALUES // max(values, 1), _FEWEST), _MOST)
        starts = {own[at] for at in spread(max(len(own) - length + 1, 1), most)}
        episodes: list[Episode] = []
        for number, call in zip(own, map(self._calibration.tensor_call, own)):
            runner.start_from(call.state or {})
            if number in starts:
                row = range(number, min(number + length, own[-1] + 1))
                state = {target: value.clone() for target, value in runner.state.items()}
                episodes.append(Episode(state, list(map(self._calibration.tensor_call, row))))
            runner.outputs(call)
        return runner.bounds, episodes

    @property
    def episodes(self) -> list[Episode]:
        return self._survey[1]

    def rounded_edges(self, placed: observers.Placement) -> list[Edge]:
        """Those whose reader computes with the tensor. A move's readers get the same rounding."""
        return [edge for edge in placed.on_edge if not self._only_moves(placed, *edge)]

    def _only_moves(self, placed: observers.Placement, source: str, name: str) -> bool:
        reader = self.graph.by_name.get(name)
        keeps_scale = placed.on_edge[source, name][-1] is placed.of_result.get(name)
        return bool(reader and (_overwrites(reader, source) or (keeps_scale and _moves(reader))))

    def set_ranges(self, placed: observers.Placement) -> None:
        edges = [edge for edge in self.rounded_edges(placed) if edge[0] not in self._parameters]
        choose_ranges(self.graph, placed, edges, self._survey[0], self._histograms)

    @cached_property
    def _histograms(self) -> dict[Edge, Histogram]:
        """They depend on no recipe, so that a recipe gives the same model whatever was tried before it."""
        graph, output = self.graph, self.graph.origin.graph.output_node().name
        edges = [
            (source, reader.name)
            for reader in graph.nodes
            for source in reader.inputs
            if not (_moves(reader) or fuses(reader) or _overwrites(reader, source))
        ]
        edges += [(node.name, output) for *_, node in graph.slots]
        varying = [edge for edge in edges if edge[0] not in constants(graph)]
        try:
            return histograms_of(graph, self.episodes, varying, self._survey[0])
        except Declined:
            # Without gradients, each range is all that calibration saw.
            return {}

    @cached_property
    def _parameters(self) -> set[str]:
        """Their observers see all there is to see in one call."""
        weighted = (node for node in self.graph.nodes if node.op == "linear" or "conv" in node.op)
        stored = {n.name for n in self.graph.nodes if n.op == "input"} & constants(self.graph)
        return {name for node in weighted for name in node.inputs[1:]} & stored

    def _quantized_layers(self, placed: observers.Placement) -> dict[Node, Any]:
        """Each with its weight's observer."""
        edges = ((layer, (layer.inputs[1], layer.name)) for layer in layers(self.graph))
        return {layer: placed.on_edge[edge][-1] for layer, edge in edges if edge in placed.on_edge}

    def round_weights(self, prepared: fx.GraphModule, placed: observers.Placement) -> None:
        own = self._quantized_layers(placed)
        steps = {layer: observers.steps_of(observer) for layer, observer in own.items()}
        keys = {n: (n.name, s.numpy().tobytes()) for n, s in steps.items() if s is not None}
        if missing := {layer for layer, key in keys.items() if key not in self._weights}:
            for layer, inputs, _ in layer_by_layer(EdgeRunner(self.graph, {}), self.episodes):
                if layer in missing:
                    limit = min(own[layer].quant_max, -own[layer].quant_min)
                    weight = rounded_weight(self.graph, layer, inputs, steps[layer], limit)
                    self._weights[keys[layer]] = weight
        for layer, key in keys.items():
            if (weight := self._weights[key]) is not None:
                store(prepared, self.graph[layer.inputs[1]].origin.target, weight)

    @cached_property
    def _results(self) -> dict[str, Results]:
        found = layer_by_layer(EdgeRunner(self.graph, {}), self.episodes)
        return {n.name: Results.of(self.graph, n, results) for n, _, results in found}

    def correct_biases(self, prepared: fx.GraphModule, placed: observers.Placement) -> None:
        changes, own = self._roundings(placed), self._quantized_layers(placed)
        runner = EdgeRunner(self.graph, changes)
        for layer in own:
            name = layer.inputs[1]
            weight = attribute(prepared, self.graph[name].origin.target).detach()
            runner.values[name] = changes.pop((name, layer.name))(weight)
        wanted = {layer.name: self._results[layer.name] for layer in own}
        for name, bias in corrected_biases(runner, self.episodes, wanted).items():
            store(prepared, self.graph[name].origin.target, bias)

    def _roundings(self, placed: observers.Placement) -> dict[Edge, Change]:
        def in_turn(steps: Collection[Change], value: torch.Tensor) -> torch.Tensor:
            return reduce(lambda rounded, step: step(rounded), steps, value)

        return {
            edge: partial(in_turn, list(map(observers.rounding, dict.fromkeys(placed.on_edge[edge]))))
            for edge in self.rounded_edges(placed)
        }  # fmt: skip

    def noise(self, placed: observers.Placement, of_weights: bool) -> dict[Edge, float]:
        """What rounding each operand adds to the outputs, against their signal. Raises Declined."""
        roundings = self._roundings(placed)
        edges = [edge for edge in roundings if of_weights or edge[0] not in self._parameters]
        together = {edge: torch.zeros(len(self.episodes)) for edge in edges}
        apart = dict.fromkeys(edges, 0.0)

        def visit(episode: int, edge: Edge, values: Any, gradient: Any) -> None:
            effects = ((roundings[edge](values) - values) * gradient).nan_to_num_(0, 0, 0)
            together[edge][episode] += effects.sum()
            apart[edge] += float(effects.square().sum())

        visit_gradients(self.graph, self.episodes, edges, visit)
        # The first is right on average, and the second, which takes errors as unrelated, scatters less.
        count = 2 * len(self.episodes)
        return {e: (float(together[e].square().sum()) + apart[e]) / count for e in edges}


def _moves(node: Node) -> bool:
    return node.op.removesuffix("_") in (*DATA_MOVEMENT, *LOOKUPS, "dropout")


def _overwrites(node: Node, source: str) -> bool:
    """As `copy_` does, which must get the tensor itself."""
    is_write = is_in_place(node) and node.op.removesuffix("_") not in ELEMENTWISE
    return is_write and source == node.inputs[0]


class _Bounding(Runner):
    def __init__(self, graph: Mirror) -> None:
        super().__init__(graph)
        self.bounds: dict[str, Bounds] = {}

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        is_known = n.name in self.bounds and n.name in constants(self.mirror)
        if torch.is_tensor(value) and value.is_floating_point() and value.numel() and not is_known:
            ends = [*map(float, value.aminmax()), *self.bounds.get(n.name, ())]
            if not all(map(math.isfinite, ends)):
                ends[:2] = map(float, value.nan_to_num(0, 0, 0).aminmax())
            self.bounds[n.name] = min(ends), max(ends)
        return value
