"""Quantizing a model with other settings, on the calls that it was calibrated on."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from ...backend import for_tools
from ...compat import quantizer as torchao
from ...compat.internals import attribute
from ...compat.patching import unhooked
from ...compat.programs import own_copy
from ...errors import Declined, first_line
from ...ir.choices import Recipe
from ...ir.mirror import Mirror
from ...vela.oracle import Oracle
from ..fx.reader import mirror_of
from ..trials.lowering import exported, lowered
from . import masks
from .calibration import Calibration
from .study import Study


@dataclass
class Requantizing:
    """The `Requantizer` of rules. `recipe` is that of the graph at hand."""

    calibration: Calibration
    quantizer: Any
    #: Gives the graph that the quantizer annotates, whose nodes have the converted graph's names.
    rewritten: Callable[[], fx.GraphModule]
    #: `convert_pt2e`, with the user's arguments.
    convert: Callable[[fx.GraphModule], fx.GraphModule]
    oracle: Oracle | None
    progress: Callable[[str], None]
    recipe: Recipe = field(default_factory=Recipe)
    _studies: dict[Recipe, Study] = field(default_factory=dict)

    @property
    def family(self) -> str | None:
        return self.oracle.family if self.oracle else None

    def quantized(self, recipe: Recipe) -> Study:
        if recipe not in self._studies:
            self._studies[recipe] = self.calibration.study(self._quantized(recipe))
        return self._studies[recipe]

    def in_float(self, recipe: Recipe) -> Study:
        return Study(self.calibration.original, mirror_of(self.float_graph(recipe), "export"))

    def float_graph(self, recipe: Recipe) -> fx.GraphModule:
        graph, lowest = own_copy(self.rewritten()), dict[str, float]()
        names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
        for call in self.calibration.calls if recipe.maskings else ():
            floors = ((n, float(v.min())) for n, v in zip(names, call) if torch.is_tensor(v))
            lowest |= {name: min(floor, lowest.get(name, floor)) for name, floor in floors}
        masks.soften(graph, set(recipe.maskings), recipe.mask_depth, lowest)
        return graph

    def _quantized(self, recipe: Recipe) -> Mirror:
        self.progress("quantizing again with other settings")
        graph, quantizer = self.float_graph(recipe), torchao.only_annotating(self.quantizer)
        if recipe.wide:
            for_tools(quantizer)[0].widen(quantizer, sorted(recipe.wide))
        with unhooked(), torch.no_grad():
            prepared = torchao.prepare_pt2e(graph, quantizer)
            for call in self.calibration.calls:
                for target, value in (call.state or {}).items():
                    attribute(prepared, target).copy_(value)
                fx.Interpreter(prepared).run(*copy.deepcopy(call), enable_io_processing=False)
            if recipe.finer_minimum:
                torchao.allow_finer_scales(prepared)
            if recipe.unclipped:
                torchao.clip_nothing(prepared)
            torchao.make_room_for_biases(prepared)
            converted = self.convert(prepared)
            for target, value in self.calibration.original.first_state.items():
                attribute(converted, target).copy_(value)
        return mirror_of(converted, "export")

    def cycles(self, before: Mirror, after: Mirror) -> str:
        if not self.oracle:
            return "not estimated"
        self.progress("lowering with and without int16, for Vela's estimates")
        programs = (exported(m.origin, self.calibration.calls[0]) for m in (before, after))
        try:
            old, new = (lowered(p, self.quantizer.compile_spec, self.oracle) for p in programs)
        except (RuntimeError, ValueError) as error:
            raise Declined(f"the trial lowering fails: {first_line(error)}") from error
        if new.on_cpu > old.on_cpu or (old.cycles and not new.cycles):
            raise Declined("with int16, an operator would leave the NPU")
        if not old.cycles or not new.cycles:
            return "not estimated"
        return f"{old.cycles:,} before, {new.cycles:,} after ({new.cycles / old.cycles - 1:+.1%}; Vela's estimates without cost fixes)"
