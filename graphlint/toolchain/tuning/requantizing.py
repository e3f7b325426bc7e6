"""Quantizing a model with other settings, on the calls that it was calibrated on."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import fx

from ...analysis.state import mutated_buffers
from ...backend import for_tools
from ...compat import observers
from ...compat import quantizer as torchao
from ...compat.internals import attribute, set_attribute
from ...compat.patching import unhooked
from ...compat.programs import own_copy, without_observers
from ...findings import Point
from ...ir.choices import EVERYTHING, Recipe
from ...ir.mirror import Mirror
from ...reports.plain import counted
from ...rules.accuracy import Lowered, Network, with_soft_masks
from ...settings import ADJUSTMENTS, TUNINGS, Settings
from ...vela.oracle import Oracle
from ..accuracy.calibration import Calibration
from ..accuracy.study import Study
from ..fx.reader import mirror_of
from . import masks, networks, spans
from .channels import equalized
from .layers import add_biases, layers, store, stored
from .tuner import Tuner


class Candidate(NamedTuple):
    quantized: Mirror
    #: The float graph that it rounds, with the tuned weights and biases.
    annotated: fx.GraphModule
    placed: observers.Placement


class Trial(NamedTuple):
    study: Study
    quantizer: Any
    example: Sequence[Any]
    in_float: frozenset[str]
    #: Whether each operator's cycles are wanted.
    by_operator: bool


@dataclass
class Requantizing:
    """The `Requantizer` of rules. `recipe` is that of the graph at hand."""

    calibration: Calibration
    quantizer: Any
    #: Gives the graph that a quantizer annotates, whose nodes have the converted graph's names.
    rewrite: Callable[[Any], fx.GraphModule]
    #: `convert_pt2e`, with the user's arguments.
    convert: Callable[[fx.GraphModule], fx.GraphModule]
    #: Lowers a quantized model on the side, and measures its `.pte`. Raises Declined.
    lower: Callable[[Trial], Lowered]
    oracle: Oracle | None
    progress: Callable[[str], None]
    #: What to call the user's own choice of types.
    given_types: str = "int8"
    recipe: Recipe = field(default_factory=Recipe)
    at_hand: Mirror | None = None
    _rewritten: dict[frozenset[str], fx.GraphModule] = field(default_factory=dict)
    _tuners: dict[Recipe, Tuner] = field(default_factory=dict)
    _candidates: dict[Recipe, Candidate] = field(default_factory=dict)
    _lowered: dict[Recipe, Lowered] = field(default_factory=dict)

    @property
    def can_tune(self) -> bool:
        return self.calibration.can_tune

    def measuring(self, recipe: Recipe) -> Calibration:
        return self._worse(recipe) if recipe.tuning else self.calibration

    def _worse(self, recipe: Recipe) -> Calibration:
        """Tuning can flatter the calls that it has seen, and the few others can be lucky."""
        both = self.calibration.held_out, self.calibration
        return min(both, key=lambda calibration: self._study(calibration, recipe).sqnr)

    def judged(self, recipe: Recipe) -> Study:
        return self._study(self._worse(recipe), recipe)

    def quantized(self, recipe: Recipe) -> Study:
        return self._study(self.measuring(recipe), recipe, is_anew=True)

    def held_out(self, recipe: Recipe) -> Study:
        return self._study(self.calibration.held_out, recipe)

    def _study(self, calibration: Calibration, recipe: Recipe, is_anew: bool = False) -> Study:
        if self.at_hand and recipe == self.recipe and not recipe.tuning and not is_anew:
            return calibration.study(self.at_hand)
        study = calibration.study(self.candidate(recipe).quantized)
        if recipe.tuning:
            graph = self._tuner(recipe).graph
            study.untuned = {
                n.name: [stored(graph, p) for p in n.inputs[1:]] for n in layers(graph)
            }
        return study

    def lowered(self, recipe: Recipe, by_operator: bool = False) -> Lowered:
        if recipe not in self._lowered:
            calibration = self.calibration.held_out if by_operator else self.measuring(recipe)
            study = self._study(calibration, recipe)
            self.progress(f"lowering on the side: {self._described(recipe)}")
            trial = Trial(
                study, self.quantizer, self.calibration.calls[-1], recipe.in_float, by_operator
            )
            self._lowered[recipe] = self.lower(trial)
        return self._lowered[recipe]

    def points(self) -> list[Point]:
        """Those that were lowered, the cheapest first."""
        return sorted(map(self._point, self._lowered), key=lambda point: point.cycles or 0)

    def _point(self, recipe: Recipe) -> Point:
        quality, cycles, memory, *_ = self._lowered[recipe]
        score = quality.score.value if quality.score else None
        sram, flash = (memory.sram, memory.file) if memory else (None, None)
        words, is_chosen = (self._described(recipe), self.flags(recipe)), recipe == self.recipe
        return Point(*words, quality.sqnr, score, cycles, sram, flash, is_chosen)

    def _described(self, recipe: Recipe) -> str:
        wide = spans.expanded(self._unrounded(recipe), recipe.wide)
        some = f"int16 for {counted(len(wide), 'operator')}" if wide else self.given_types
        parts = ["16x8" if wide == EVERYTHING else some]
        parts += [f"float for {', '.join(sorted(recipe.in_float))}"] * bool(recipe.in_float)
        tunings = [name for name in TUNINGS if name in recipe.tuning]
        return ", ".join([*parts, *[f"tuned {'+'.join(tunings)}"] * bool(tunings)])

    def flags(self, recipe: Recipe) -> str:
        adjusted = recipe.maskings, recipe.finer_minimum and not recipe.tuning, recipe.unclipped
        options = {
            "--tune": [
                *(n for n in TUNINGS if n in recipe.tuning),
                *compress(ADJUSTMENTS, adjusted),
            ],
            "--int16": spans.spans(self._unrounded(recipe), recipe.wide),
            "--keep-float": sorted(recipe.in_float),
        }
        return " ".join(f"{flag} {','.join(words)}" for flag, words in options.items() if words)

    def as_set(self, settings: Settings, quantized: Mirror) -> Recipe:
        """The other way round. `keep-float` is in the quantizer already."""
        has_masks, finer, unclipped = (word in settings.tune for word in ADJUSTMENTS)
        recipe = Recipe(
            finer, wide=frozenset(settings.int16), unclipped=unclipped,
            tuning=frozenset(TUNINGS).intersection(settings.tune),
        )  # fmt: skip
        return with_soft_masks(self, recipe, quantized) if has_masks else recipe

    def network(self, recipe: Recipe, of_weights: bool = False) -> Network:
        tuner, (quantized, _, placed) = self._tuner(recipe), self.candidate(recipe)
        self.progress("measuring how each tensor's rounding reaches the outputs")
        with torch.no_grad():
            noise = tuner.noise(placed, of_weights)
        return networks.network(tuner.graph, quantized, placed, noise, self.oracle)

    def _unrounded(self, recipe: Recipe) -> fx.GraphModule:
        return self._tuner(replace(recipe, tuning=frozenset())).graph.origin

    def in_float(self, recipe: Recipe) -> Study:
        return Study(self.calibration.original, mirror_of(self._float_graph(recipe), "export"))

    def rewritten(self, recipe: Recipe) -> fx.GraphModule:
        if recipe.in_float not in self._rewritten:
            self._rewritten[recipe.in_float] = self.rewrite(self._quantizer(recipe))
        return self._rewritten[recipe.in_float]

    def _quantizer(self, recipe: Recipe) -> Any:
        own = torchao.copy_of(self.quantizer)
        if recipe.in_float:
            for_tools(own)[0].keep_float(own, sorted(recipe.in_float))
        return own

    def _float_graph(self, recipe: Recipe) -> fx.GraphModule:
        graph, lowest = own_copy(self.rewritten(recipe), same_tensors=True), dict[str, float]()
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
        for call in self.calibration.calls if recipe.maskings else ():
            floors = ((n, float(v.min())) for n, v in zip(names, call) if torch.is_tensor(v))
            lowest |= {name: min(floor, lowest.get(name, floor)) for name, floor in floors}
        masks.soften(graph, set(recipe.maskings), recipe.mask_depth, lowest)
        return graph

    def _tuner(self, recipe: Recipe) -> Tuner:
        """For the float graph that a recipe starts from."""
        key = Recipe(
            maskings=recipe.maskings, mask_depth=recipe.mask_depth, in_float=recipe.in_float,
            tuning=recipe.tuning & {"channels"},
        )  # fmt: skip
        if key in self._tuners:
            return self._tuners[key]
        if key.tuning:
            plain = self._tuner(replace(key, tuning=frozenset()))
            if not (changed := equalized(plain.graph, plain.episodes)):
                return self._tuners.setdefault(key, plain)
            module = own_copy(plain.graph.origin, same_tensors=True)
            for name, tensor in changed.items():
                store(module, plain.graph[name].origin.target, tensor)
        else:
            add_biases(module := self._float_graph(key))
        return self._tuners.setdefault(key, Tuner(mirror_of(module, "export"), self.calibration))

    def candidate(self, recipe: Recipe) -> Candidate:
        if recipe not in self._candidates:
            self.progress(f"quantizing again: {self._described(recipe)}")
            with unhooked(), torch.no_grad():
                self._candidates[recipe] = self._quantized(recipe)
        return self._candidates[recipe]

    def _quantized(self, recipe: Recipe) -> Candidate:
        tuner = self._tuner(recipe) if recipe.tuning else None
        graph = own_copy(tuner.graph.origin, True) if tuner else self._float_graph(recipe)
        state = list(mutated_buffers(mirror_of(graph, "export")))
        for target in state:
            set_attribute(graph, target, attribute(graph, target).clone())
        quantizer = torchao.only_annotating(self._quantizer(recipe))
        if recipe.wide:
            for_tools(quantizer)[0].widen(quantizer, sorted(spans.expanded(graph, recipe.wide)))
        prepared = torchao.prepare_pt2e(graph, quantizer)
        placed = observers.placement(prepared)
        calls = self.calibration.tuning_calls if tuner else range(len(self.calibration.calls))
        self._calibrate(prepared, calls[:1] if "ranges" in recipe.tuning else calls)
        if recipe.finer_minimum or tuner:
            torchao.allow_finer_scales(prepared)
        if recipe.unclipped or "ranges" in recipe.tuning:
            torchao.clip_nothing(prepared)
        if tuner and "ranges" in recipe.tuning:
            tuner.set_ranges(placed)
        for target in state if tuner or recipe.wide else ():
            torchao.share_range([prepared], target)
        torchao.make_room_for_biases(prepared)
        if tuner and "weights" in recipe.tuning:
            tuner.round_weights(prepared, placed)
        if tuner and "biases" in recipe.tuning:
            tuner.correct_biases(prepared, placed)
        for target, value in self.calibration.original.first_state.items():
            attribute(prepared, target).copy_(value)
        annotated = without_observers(prepared)
        return Candidate(mirror_of(self.convert(prepared), "export"), annotated, placed)

    def _calibrate(self, prepared: fx.GraphModule, calls: Sequence[int]) -> None:
        for call in map(self.calibration.calls.__getitem__, calls):
            for target, value in (call.state or {}).items():
                attribute(prepared, target).copy_(value)
            fx.Interpreter(prepared).run(*copy.deepcopy(call), enable_io_processing=False)
