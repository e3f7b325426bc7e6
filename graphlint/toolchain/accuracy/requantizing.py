"""Quantizing a model again with other settings, and keeping the result only if it measures better."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, product
from typing import Any

import torch
from torch import fx

from ...analysis.roundings import (
    SMALLEST_SCALES,
    Rounding,
    masked_scores,
    operators_around,
    reads_a_table,
    roundings,
)
from ...engine.prove import Proof
from ...errors import Declined, GraphlintError, first_line
from ...ir.mirror import Mirror, Requantization
from ...rules.accuracy import GOOD_SQNR
from ...vela.oracle import Oracle
from .. import trials
from ..fx.programs import own_copy
from ..fx.reader import attribute, mirror_of
from ..patching import unhooked
from . import biases, masks
from .study import Call, Original, Study, decibels

MAX_CALLS, MAX_BYTES = 64, 256 * 2**20
FINEST_SCALE, FINEST_WIDE_SCALE = 2.0**-24, 2.0**-20
_MASK_DEPTHS = 16.0, 24.0, 32.0, 48.0, 64.0
_ROUNDS = 3
#: Real int16 tensors round too, and their neighbours once more.
_MARGIN_DB = 1.0
_NOISE_DB = 0.2


@dataclass(frozen=True)
class Recipe:
    """What differs from the user's own quantization."""

    finer_minimum: bool = False
    maskings: frozenset[str] = frozenset()
    mask_depth: float = 0.0
    wide: frozenset[str] = frozenset()
    #: The histogram's search cuts off values that calibration saw, most of all in small tensors.
    unclipped: bool = False

    def settings(self) -> str:
        lines = [
            "in the quantization configs, eps=2**-24 (epsilon=2**-24 for a16w8)"
        ] * self.finer_minimum
        if self.unclipped:
            lines.append("in all quantization configs, MinMaxObserver for HistogramObserver")
        if self.maskings:
            lines.append(
                f"a mask value of -{self.mask_depth:.0f}; for a boolean mask, QuantizeInfConfig(neg_inf=-{self.mask_depth:.0f})"
            )
        if self.wide:
            lines.append(
                f"quantizer.set_node_name({sorted(self.wide)}, get_symmetric_a16w8_quantization_config(epsilon=2**-20))"
            )
        return "\n".join(lines)


class Calibration:
    """One model's float graph, its quantizer, and a bounded sample of its calibration calls."""

    def __init__(
        self,
        model: fx.GraphModule,
        quantizer: Any,
        oracle: Oracle | None,
        progress: Callable[[str], None],
    ) -> None:
        self.model, self.quantizer = own_copy(model), quantizer
        self.oracle, self.progress = oracle, progress
        self.calls: list[Call] = []
        self.bytes = 0
        self.recipe = Recipe()
        self._decomposed: fx.GraphModule | None = None
        self._studies: dict[Any, Study] = {}

    def record(self, module: Any, args: Any, kwargs: Any) -> None:
        """A forward pre-hook. The sample is the first calls, so that state carries over."""
        if len(self.calls) < MAX_CALLS and self.bytes < MAX_BYTES:
            self.calls.append(trials.flat_inputs(self.model, args, kwargs))
            self.bytes += sum(
                value.nbytes for value in self.calls[-1] if isinstance(value, torch.Tensor)
            )

    @property
    def tensor_calls(self) -> list[Call]:
        """The calls without their constant arguments, which are no inputs of a mirror."""
        names = mirror_of(self.model, "export").by_name
        kept = [node.name in names for node in self.model.graph.find_nodes(op="placeholder")]
        return [list(compress(call, kept)) for call in self.calls]

    @cached_property
    def original(self) -> Original:
        return Original(mirror_of(self.model, "export"), self.tensor_calls)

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

    def prove(self, old: Mirror, wish: Requantization) -> Proof:
        before = self.study(old)
        assert before.quality
        try:
            recipe, after = self._reach(before, wish) if wish.widens else self._mend(before, wish)
        except (Declined, GraphlintError):
            raise
        except Exception as error:
            raise Declined(f"quantizing again fails: {first_line(error)}") from error
        assert after.quality
        notes = {"measured": f"{before.quality} before, {after.quality} after"}
        if wish.goal is not None and after.quality.sqnr < wish.goal:
            raise Declined(
                f"{wish.goal:g} dB is out of reach: int16 for {len(recipe.wide)} operators gives {after.quality}"
            )
        if after.quality.sqnr <= before.quality.sqnr and not (wish.tensors or wish.fits_biases):
            raise Declined(f"the error does not fall: {notes['measured']}")
        if wish.widens:
            notes["cycles"] = self._cost(before.mirror, after.mirror)
        self.recipe = recipe
        return Proof(
            after.mirror, notes | ({"settings": lines} if (lines := recipe.settings()) else {})
        )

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

    def _mend(self, before: Study, wish: Requantization) -> tuple[Recipe, Study]:
        recipe = replace(self.recipe, finer_minimum=self.recipe.finer_minimum or wish.finer_minimum)
        if wish.softer_masks:
            names = frozenset(masking.name for masking, *_ in masked_scores(before.mirror))
            recipes = (
                replace(recipe, maskings=names | recipe.maskings, mask_depth=d)
                for d in _MASK_DEPTHS
            )
            recipe = next(filter(self._keeps_float_results, recipes), Recipe())
            if not recipe.maskings:
                raise Declined("no smaller mask value keeps the float model's results")
        return recipe, self._quantized(recipe)

    def _keeps_float_results(self, recipe: Recipe) -> bool:
        quality = Study(self.original, mirror_of(self._float_graph(recipe), "export")).quality
        return quality is not None and quality.sqnr > 50

    def _reach(self, study: Study, wish: Requantization) -> tuple[Recipe, Study]:
        recipe, study = self._clipped_or_not(self.recipe, study, wish.goal)
        for _ in range(_ROUNDS):
            if wish.goal is not None and study.sqnr >= wish.goal and not wish.tensors:
                break
            sites = [
                r for r in roundings(study.mirror) if any(n.name in wish.tensors for n in r.nodes)
            ]
            sites = sites or self._fewest(study, (wish.goal or 0) + _MARGIN_DB)
            names = {node.name for site in sites for node in operators_around(study.mirror, site)}
            # A collapsed range that is returned as it is would collapse again in an int8 output.
            if wish.tensors and any(_is_returned(study.mirror, site) for site in sites):
                names.add(study.mirror.origin.graph.output_node().name)
            if names <= recipe.wide:
                break
            recipe = replace(recipe, wide=recipe.wide | names)
            recipe, study = self._clipped_or_not(recipe, self._quantized(recipe), wish.goal)
            if wish.goal is None or study.sqnr >= wish.goal:
                break
        return recipe, study

    def _clipped_or_not(
        self, recipe: Recipe, study: Study, goal: float | None
    ) -> tuple[Recipe, Study]:
        """Other ranges cost no cycles, so they get their turn before more int16 does."""
        if goal is None or study.sqnr >= goal:
            return recipe, study
        other = replace(recipe, unclipped=not recipe.unclipped)
        tried = self._quantized(other)
        return (other, tried) if tried.sqnr > study.sqnr + _NOISE_DB else (recipe, study)

    def _fewest(self, study: Study, goal: float) -> list[Rounding]:
        """Take the worst tensors until the goal is met without their rounding, then drop the needless."""

        def reaches(chosen: Sequence[Rounding]) -> bool:
            error = study.error([site for site in study.sites if site not in chosen])
            # The search sees fewer calls than the measurement.
            return decibels(error) - decibels(study.error(study.sites)) >= goal - study.sqnr

        chosen: list[Rounding] = []
        # In int16 an embedding's table would take twice the flash, so its readers come last.
        for tables_too, least in product((False, True), (0.02, 0.002)):
            for site, _ in study.ranked(least):
                if (
                    isinstance(site, Rounding)
                    and site not in chosen
                    and self._can_widen(study, site, tables_too)
                ):
                    chosen.append(site)
                    if reaches(chosen):
                        for dear in sorted(chosen, key=lambda rounding: -rounding.nodes[0].bytes):
                            rest = [other for other in chosen if other is not dear]
                            chosen = rest if reaches(rest) else chosen
                        return chosen
        return chosen

    def _can_widen(self, study: Study, site: Rounding, tables_too: bool) -> bool:
        """Only Ethos-U85 multiplies two int16 tensors as matrices."""
        around = operators_around(study.mirror, site)
        if not tables_too and any(reads_a_table(study.mirror, node) for node in around):
            return False
        has_matmul = any(node.op in ("matmul", "bmm", "mm") for node in around)
        return site.grid.dtype == "int8" and not (
            has_matmul and self.oracle and self.oracle.family != "u85"
        )

    def _float_graph(self, recipe: Recipe) -> fx.GraphModule:
        if self._decomposed is None:
            with unhooked():
                self._decomposed = self.rewritten()
        graph = own_copy(self._decomposed)
        inputs = zip(graph.graph.find_nodes(op="placeholder"), zip(*self.calls))
        lowest = {
            n.name: min(float(v.min()) for v in seen)
            for n, seen in inputs
            if isinstance(seen[0], torch.Tensor)
        }
        masks.soften(graph, set(recipe.maskings), recipe.mask_depth, lowest)
        return graph

    def _quantized(self, recipe: Recipe) -> Study:
        from executorch.backends.arm.quantizer.arm_quantizer import (
            get_symmetric_a16w8_quantization_config,
        )
        from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        self.progress("quantizing again with other settings")
        quantizer = _unused_copy(self.quantizer)
        if recipe.wide:
            quantizer.set_node_name(
                sorted(recipe.wide),
                get_symmetric_a16w8_quantization_config(epsilon=FINEST_WIDE_SCALE),
            )
        quantizer.transform_for_annotation = lambda model: model
        with unhooked(), torch.no_grad():
            prepared = prepare_pt2e(self._float_graph(recipe), quantizer)
            for call in self.calls:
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
        self.progress("lowering with and without int16, for Vela's estimates")
        old, new = (
            trials.lowered(
                trials.exported(m.origin, self.calls[0]), self.quantizer.compile_spec, self.oracle
            )
            for m in (before, after)
        )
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


def _is_returned(mirror: Mirror, site: Rounding) -> bool:
    returned = {node for _, _, node in mirror.slots}
    return any(user in returned for node in site.nodes for user in mirror.users(node))


def _unused_copy(quantizer: Any) -> Any:
    """A quantizer that has run remembers that graph's nodes, whose fake tensors cannot be copied."""
    inner = getattr(quantizer, "quantizer", quantizer)
    parts = getattr(inner, "quantizers", ())
    forgotten: dict[int, Any] = {id(getattr(part, "reporter", None)): None for part in parts}
    if hasattr(inner, "_graph_annotations"):
        forgotten[id(inner._graph_annotations)] = {}
    return copy.deepcopy(quantizer, forgotten)
