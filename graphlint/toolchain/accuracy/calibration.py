"""The calls that a model is calibrated on, and quantized models measured on them."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import torch
from torch import fx

from ...analysis.scoring import TestSet
from ...analysis.state import is_statistic, mutated_buffers
from ...compat.internals import input_structure, tree_leaves
from ...compat.programs import own_copy
from ...engine.prove import Proof
from ...errors import Declined
from ...ir.mirror import Mirror
from ...rules.accuracy import FEWEST_TO_TUNE, GOOD_SQNR, MARGIN_DB, Goal
from ...settings import Settings
from ..fx.reader import mirror_of
from .recording import RecordedCall, Recording, calls_to_measure, spread
from .study import Original, Outputs, Study, recorded


class Calibration:
    """One model's float graph, and its calibration calls."""

    def __init__(
        self, model: fx.GraphModule, has_goal: bool, is_trained: bool, test: TestSet | None = None
    ) -> None:
        self.model, self.test = own_copy(model), test
        self.has_goal, self.calls = has_goal, Recording(is_trained)
        self.graph = mirror_of(self.model, "export")
        self._changing = [t for t in mutated_buffers(self.graph) if not is_statistic(t)]
        self._last_state = self._state_of(self.model)
        #: After training, the model that the quantized one is measured against.
        self.trained: fx.GraphModule | None = None
        #: The smallest and largest value that each float input has had.
        self.ranges: dict[str, tuple[float, float]] = {}
        self._studies: dict[Any, Study] = {}
        self._measured_calls: list[int] = []

    def record(self, module: Any, args: Any, kwargs: Any) -> None:
        """A forward pre-hook."""
        state = self._state_of(module)
        is_as_left = all(torch.equal(value, self._last_state[t]) for t, value in state.items())
        inputs = _flat_inputs(self.model, args, kwargs)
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

    def tensor_call(self, index: int) -> RecordedCall:
        """A call without its constant arguments, which are no inputs of a mirror."""
        return self._only_tensors(self.calls[index])

    def _only_tensors(self, call: RecordedCall) -> RecordedCall:
        placeholders = self.model.graph.find_nodes(op="placeholder")
        return call.only([node.name in self.graph.by_name for node in placeholders])

    def tensor_calls(self, most: int) -> list[RecordedCall]:
        """With state they are the first ones, and without they are spread over those that are measured."""
        own = self._measured_calls or range(len(self.calls))
        chosen = range(min(most, len(own))) if self._changing else spread(len(own), most)
        return [self.tensor_call(own[at]) for at in chosen]

    @cached_property
    def tuning_calls(self) -> list[int]:
        """All but a quarter: with state the last, and else a draw, since data often takes turns."""
        numbers = list(range(len(self.calls)))
        if not self._changing:
            random.Random(0).shuffle(numbers)
        return sorted(numbers[: len(numbers) - len(numbers) // FEWEST_TO_TUNE])

    @property
    def can_tune(self) -> bool:
        return len(self.calls) >= FEWEST_TO_TUNE

    @cached_property
    def held_out(self) -> Calibration:
        """The same, measured on the calls that tuning does not see. A sequence is measured whole."""
        if self.test or self._changing or self._measured_calls or not self.can_tune:
            return self
        own = copy.copy(self)
        vars(own).pop("original", None)
        rest = sorted(set(range(len(self.calls))).difference(self.tuning_calls))
        vars(own).update(_measured_calls=rest, _studies={})
        return own

    @cached_property
    def original(self) -> Original:
        if self.test:
            given = list(map(RecordedCall, self.test.calls))
            outputs = self.trained and self._trained_outputs(given)
            return Original(
                self.graph, list(map(self._only_tensors, given)), outputs, self.test.scorer
            )
        most = len(self.calls) if self._changing else calls_to_measure(self.graph, self.has_goal)
        whole = (self.calls[index] for index in spread(len(self.calls), most))
        return Original(
            self.graph, self.tensor_calls(most), self.trained and self._trained_outputs(whole)
        )

    def _trained_outputs(self, calls: Iterable[RecordedCall]) -> Outputs:
        """It runs as it is, with its fake quantizers and its batch norms' mode, but drops nothing out."""
        assert self.trained
        for node in self.trained.graph.nodes:
            if "dropout" in str(node.target) and len(node.args) == 3:
                node.update_arg(2, False)
        run = fx.Interpreter(self.trained).run
        with torch.no_grad():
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

    def study(self, mirror: Mirror) -> Study:
        if mirror.origin not in self._studies:
            for earlier in self._studies.values():
                earlier.forget_weights()
            self._studies[mirror.origin] = Study(self.original, mirror)
        return self._studies[mirror.origin]

    def judged(self, old: Mirror, proof: Proof, settings: Settings) -> Proof:
        """An inexact edit may cost accuracy only down to the goal, and below it next to none."""
        before, after = self.study(old).quality, self.study(proof.mirror).quality
        assert before and after
        measured = f"{before} before, {after} after"
        goal = Goal.of(settings, before)
        is_lost = goal.is_met_by(before) and not goal.is_met_by(after)
        if is_lost or after.sqnr < min(before.sqnr - MARGIN_DB, goal.sqnr or GOOD_SQNR):
            raise Declined(f"the error would rise: {measured}")
        return Proof(proof.mirror, {**proof.notes, "measured": measured})


def _flat_inputs(module: fx.GraphModule, args: Any, kwargs: Any) -> list[Any]:
    """Copies of one call's arguments, in the order of the graph's placeholders."""
    layout = input_structure(module)
    names = layout.child(1).context if layout and kwargs else kwargs
    leaves = tree_leaves((args, [kwargs[name] for name in names]))
    return [leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
