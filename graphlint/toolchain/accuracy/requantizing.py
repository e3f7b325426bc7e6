"""Quantizing a model again with other settings, and keeping the result only if it measures better."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import fx

from ...analysis.roundings import (
    SMALLEST_SCALES,
)
from ...analysis.state import is_statistic, mutated_buffers
from ...backend import for_tools
from ...compat import biases
from ...compat.internals import attribute
from ...compat.patching import unhooked
from ...compat.programs import own_copy
from ...engine.prove import Proof
from ...errors import Declined, first_line
from ...ir.mirror import Mirror, Recipe
from ...rules.accuracy import GOOD_SQNR
from ...vela.oracle import Oracle
from .. import trials
from ..fx.reader import mirror_of
from ..fx.sharing import buffers_of
from . import masks
from .recording import Call, Recording, calls_to_measure, spread
from .study import Original, Outputs, Study, recorded

FINEST_SCALE = 2.0**-24
#: What an inexact edit may cost.
_MARGIN_DB = 1.0


def _settings(recipe: Recipe) -> str:
    """How the user gets the same model without graphlint."""
    depth = f"-{recipe.mask_depth:.0f}"
    lines = {
        "in the quantization configs, eps=2**-24 (epsilon=2**-24 for a16w8)": recipe.finer_minimum,
        "in all quantization configs, MinMaxObserver for HistogramObserver": recipe.unclipped,
        f"a mask value of {depth}; for a boolean mask, QuantizeInfConfig(neg_inf={depth})": recipe.maskings,
        f"quantizer.set_node_name({sorted(recipe.wide)}, get_symmetric_a16w8_quantization_config(epsilon=2**-20))": recipe.wide,
    }  # fmt: skip
    return "\n".join(line for line, applies in lines.items() if applies)


class Calibration:
    """One model's float graph, its quantizer, and its calibration calls."""

    def __init__(
        self,
        model: fx.GraphModule,
        quantizer: Any,
        oracle: Oracle | None,
        progress: Callable[[str], None],
        has_goal: bool,
        is_trained: bool,
    ) -> None:
        self.model, self.quantizer = own_copy(model), quantizer
        self.oracle, self.progress = oracle, progress
        self.family = oracle and oracle.family
        self.has_goal, self.calls = has_goal, Recording(is_trained)
        self.graph = mirror_of(self.model, "export")
        self._changing = [t for t in mutated_buffers(self.graph) if not is_statistic(t)]
        self._last_state = self._state_of(self.model)
        self.source_buffers = buffers_of(mirror_of(model, "export"))
        #: After training, the model that the quantized one is measured against.
        self.trained: fx.GraphModule | None = None
        self.recipe = Recipe()
        #: The smallest and largest value that each float input has had.
        self.ranges: dict[str, tuple[float, float]] = {}
        self._decomposed: fx.GraphModule | None = None
        self._quantizations: dict[Recipe, Study] = {}
        self._studies: dict[Any, Study] = {}

    def record(self, module: Any, args: Any, kwargs: Any) -> None:
        """A forward pre-hook."""
        state = self._state_of(module)
        is_as_left = all(torch.equal(value, self._last_state[t]) for t, value in state.items())
        inputs = trials.flat_inputs(self.model, args, kwargs)
        self.calls.append(inputs, None if is_as_left else state)
        for node, value in zip(self.model.graph.find_nodes(op="placeholder"), inputs):
            if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
                ends = torch.tensor([*value.aminmax(), *self.ranges.get(node.name, ())])
                self.ranges[node.name] = float(ends.min()), float(ends.max())

    def note_state(self, module: Any) -> None:
        """A forward hook."""
        self._last_state = self._state_of(module)

    def _state_of(self, module: Any) -> dict[str, torch.Tensor]:
        """Preparation drops a buffer whose update it has lost."""
        return {t: b.detach().clone() for t, b in module.named_buffers() if t in self._changing}

    def tensor_calls(self, most: int) -> list[Call]:
        """Calls without their constant arguments, which are no inputs of a mirror.

        With state they are the first ones, and without they are spread over all.
        """
        placeholders = self.model.graph.find_nodes(op="placeholder")
        kept, total = [node.name in self.graph.by_name for node in placeholders], len(self.calls)
        chosen = range(min(most, total)) if self._changing else spread(total, most)
        return [self.calls[index].only(kept) for index in chosen]

    @cached_property
    def original(self) -> Original:
        most = len(self.calls) if self._changing else calls_to_measure(self.graph, self.has_goal)
        calls = self.tensor_calls(most)
        original = Original(self.graph, calls, self.trained and self._trained_outputs(most))
        original.source_buffers = self.source_buffers
        return original

    def _trained_outputs(self, most: int) -> Outputs:
        """It runs as it is, with its fake quantizers and its batch norms' mode, but drops nothing out."""
        assert self.trained
        for node in self.trained.graph.nodes:
            if "dropout" in str(node.target) and len(node.args) == 3:
                node.update_arg(2, False)
        run = fx.Interpreter(self.trained).run
        with torch.no_grad():
            calls = (self.calls[index] for index in spread(len(self.calls), most))
            return [
                recorded(self.graph, partial(run, *copy.deepcopy(c), enable_io_processing=False))
                for c in calls
            ]

    def use_running_statistics(self) -> None:
        """Measure against the trained module's batch norms as in evaluation, from now on."""
        graph = self.trained.graph if self.trained else fx.Graph()
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
            node.update_arg(5, node.args[3] is None)
            self._studies.clear()
            vars(self).pop("original", None)

    def rewritten(self) -> fx.GraphModule:
        """The graph that the quantizer annotates, whose nodes have the converted graph's names."""
        from torchao.quantization.pt2e import utils

        model = own_copy(self.model)
        for fusion in ("_fuse_conv_bn_", "_fuse_linear_bn_"):
            getattr(utils, fusion, id)(model)
        return self.quantizer.transform_for_annotation(model)

    def starting_from(self, rewritten: fx.GraphModule) -> Mirror:
        """Quantize another rewritten graph, now and in every later fix."""
        self._decomposed = rewritten
        return self._quantized(self.recipe).mirror

    def annotated(self) -> fx.GraphModule:
        return self._float_graph(self.recipe)

    def study(self, mirror: Mirror) -> Study:
        if mirror.origin not in self._studies:
            self._studies[mirror.origin] = Study(self.original, mirror)
        return self._studies[mirror.origin]

    def prove(self, old: Mirror, recipe: Recipe) -> Proof:
        """The error must fall. The same recipe again only makes room for biases, which may not show."""
        before, after = self.study(old), self.quantized(recipe)
        notes = {"measured": f"{before.quality} before, {after.quality} after"}
        if after.sqnr <= before.sqnr - _MARGIN_DB * (recipe == self.recipe):
            raise Declined(f"the error does not fall: {notes['measured']}")
        if recipe.wide != self.recipe.wide or recipe.unclipped != self.recipe.unclipped:
            notes["cycles"] = self._cost(before.mirror, after.mirror)
        if recipe.is_best_found and not self.recipe.is_best_found:
            notes["goal"] = "out of reach; the best that was found is kept"
        self.recipe = recipe
        return Proof(
            after.mirror, notes | ({"settings": lines} if (lines := _settings(recipe)) else {})
        )

    def quantized(self, recipe: Recipe) -> Study:
        if recipe not in self._quantizations:
            self._quantizations[recipe] = self._quantized(recipe)
        return self._quantizations[recipe]

    def in_float(self, recipe: Recipe) -> Study:
        return Study(self.original, mirror_of(self._float_graph(recipe), "export"))

    def judged(self, old: Mirror, proof: Proof, goal: float | None) -> Proof:
        """An inexact edit may cost accuracy only down to the goal, and below it next to none."""
        before, after = self.study(old).quality, self.study(proof.mirror).quality
        assert before and after
        measured = f"{before} before, {after} after"
        if (
            after.sqnr < min(before.sqnr - _MARGIN_DB, goal or GOOD_SQNR)
            or after.sqnr < (goal or 0) <= before.sqnr
        ):
            raise Declined(f"the error would rise: {measured}")
        return Proof(proof.mirror, {**proof.notes, "measured": measured})

    def _float_graph(self, recipe: Recipe) -> fx.GraphModule:
        if self._decomposed is None:
            with unhooked():
                self._decomposed = self.rewritten()
        graph = own_copy(self._decomposed)
        names, lowest = (
            [n.name for n in graph.graph.find_nodes(op="placeholder")],
            dict[str, float](),
        )
        for call in self.calls if recipe.maskings else ():
            floors = (
                (n, float(v.min())) for n, v in zip(names, call) if isinstance(v, torch.Tensor)
            )
            lowest |= {name: min(floor, lowest.get(name, floor)) for name, floor in floors}
        masks.soften(graph, set(recipe.maskings), recipe.mask_depth, lowest)
        return graph

    def _quantized(self, recipe: Recipe) -> Study:
        from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        self.progress("quantizing again with other settings")
        quantizer = _unused_copy(self.quantizer)
        if recipe.wide:
            for_tools(quantizer)[0].widen(quantizer, sorted(recipe.wide))
        quantizer.transform_for_annotation = lambda model: model
        with unhooked(), torch.no_grad():
            prepared = prepare_pt2e(self._float_graph(recipe), quantizer)
            for call in self.calls:
                for target, value in (call.state or {}).items():
                    attribute(prepared, target).copy_(value)
                fx.Interpreter(prepared).run(*copy.deepcopy(call), enable_io_processing=False)
            for observer in prepared.modules():
                if recipe.finer_minimum and _has_default_minimum(observer):
                    observer.eps.fill_(FINEST_SCALE)
                if recipe.unclipped and isinstance(observer, HistogramObserver):
                    observer.calculate_qparams = partial(MinMaxObserver.calculate_qparams, observer)
            biases.make_room(prepared)
            converted = convert_pt2e(prepared)
            for target, value in self.original.first_state.items():
                attribute(converted, target).copy_(value)
        return self.study(mirror_of(converted, "export"))

    def _cost(self, before: Mirror, after: Mirror) -> str:
        if not self.oracle:
            return "not estimated"
        self.progress("lowering with and without int16, for Vela's estimates")
        programs = (trials.exported(m.origin, self.calls[0]) for m in (before, after))
        try:
            old, new = (
                trials.lowered(p, self.quantizer.compile_spec, self.oracle) for p in programs
            )
        except (RuntimeError, ValueError) as error:
            raise Declined(f"the trial lowering fails: {first_line(error)}") from error
        if new.on_cpu > old.on_cpu or (old.cycles and not new.cycles):
            raise Declined("with int16, an operator would leave the NPU")
        if not old.cycles or not new.cycles:
            return "not estimated"
        return f"{old.cycles:,} before, {new.cycles:,} after ({new.cycles / old.cycles - 1:+.1%}; Vela's estimates without cost fixes)"


def _has_default_minimum(module: Any) -> bool:
    """An observer that saw only zeros keeps its scale, since the others' are divided by it."""
    eps = getattr(module, "eps", None)
    is_default = isinstance(eps, torch.Tensor) and float(eps) in SMALLEST_SCALES.values()
    return (
        is_default
        and hasattr(module, "min_val")
        and bool((module.max_val.abs() + module.min_val.abs()).all())
    )


def _unused_copy(quantizer: Any) -> Any:
    """A quantizer that has run remembers that graph's nodes, whose fake tensors cannot be copied."""
    inner = getattr(quantizer, "quantizer", quantizer)
    parts = getattr(inner, "quantizers", ())
    forgotten: dict[int, Any] = {id(getattr(part, "reporter", None)): None for part in parts}
    if hasattr(inner, "_graph_annotations"):
        forgotten[id(inner._graph_annotations)] = {}
    return copy.deepcopy(quantizer, forgotten)
