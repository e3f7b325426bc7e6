"""What a rule may ask about a quantized program that has its float original at hand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from ..analysis.quantization import grid_of
from ..analysis.roundings import masked_scores
from ..errors import Declined
from ..findings import Memory, Quality
from ..ir.choices import EVERYTHING, Choices, Proposal, Recipe
from ..ir.mirror import Mirror, Node
from ..rewrite.editor import Editor
from ..settings import Settings
from .context import Context

if TYPE_CHECKING:
    from ..vela.oracle import Oracle

#: Below this, a quantized model is seldom the same model.
POOR_SQNR = 12.0
#: Below this, a quarter or more of an output's power is noise.
NOISE_SQNR = 6.0
#: The goal of an unsafe fix where the user has set none.
GOOD_SQNR = 20.0
#: How many dB an edit that rounds differently may cost.
MARGIN_DB = 1.0
#: Tuning holds one in this many calls out, to be judged on.
FEWEST_TO_TUNE = 4
_MASK_DEPTHS = 16.0, 24.0, 32.0, 48.0, 64.0
_SAME_DB = 50


@dataclass(frozen=True)
class Culprit:
    """A tensor that `node` makes, or a weight that it reads, with its share of the outputs' error."""

    node: Node
    is_weight: bool
    share: float
    cause: str


class Goal(NamedTuple):
    """The least dB, and the least score on the user's labels or by their metric."""

    sqnr: float | None = None
    score: float | None = None

    @classmethod
    def of(cls, settings: Settings, quality: Quality) -> Goal:
        if not quality.score or settings.max_drop is None:
            return cls(settings.min_sqnr)
        return cls(settings.min_sqnr, quality.score.of_float - settings.max_drop)

    def is_met_by(self, quality: Quality | None) -> bool:
        return bool(quality and not self.lacks_sqnr(quality) and not self.lacks_score(quality))

    def lacks_sqnr(self, quality: Quality) -> bool:
        return self.sqnr is not None and quality.sqnr < self.sqnr

    def lacks_score(self, quality: Quality) -> bool:
        own, least = quality.score, self.score
        return bool(own and least is not None and not own.value >= least - 1e-9)

    def __str__(self) -> str:
        score = [f"a score of {self.score:.4g}"] if self.score is not None else []
        return " and ".join([*([f"{self.sqnr:g} dB"] if self.sqnr is not None else []), *score])


class Lowered(NamedTuple):
    """A quantized model that was lowered on the side. Where no NPU is priced, it has only its quality in torch."""

    quality: Quality
    cycles: int | None = None
    memory: Memory | None = None
    #: If asked for, by the quantized graph's operators: Vela's cycles, and those that are left on the CPU.
    by_operator: Mapping[str, int] = {}
    on_cpu: Sequence[str] = ()
    #: The messages of the errors that are left, by rule.
    errors: Mapping[str, str] = {}


class Reading(NamedTuple):
    """An operator reads a rounded tensor, which adds `noise` to the outputs. Each has its unit's number."""

    source: str
    reader: str
    source_unit: int
    reader_unit: int
    noise: float


class Network(NamedTuple):
    """A float graph, with the groups of its nodes that get one integer type, in program order."""

    graph: Mirror
    units: list[list[str]]
    readings: list[Reading]
    #: The nodes that the quantizer does not leave in float.
    quantized: frozenset[str]
    oracle: Oracle | None


class Accuracy(Protocol):
    mirror: Mirror

    @property
    def sqnr(self) -> float:
        """The quality's dB, or minus infinity."""

    @property
    def quality(self) -> Quality | None:
        """None if no output is a float tensor with a signal in it."""

    def culprits(self) -> list[Culprit]:
        """The few that matter, worst first."""

    def with_only(self, quantize_nodes: Collection[str]) -> float:
        """The outputs' dB if nothing but these tensors were rounded."""

    def starved(self) -> list[tuple[Node, float]]:
        """Quantize nodes whose scale is the observer's minimum, with the few levels that they use."""


@dataclass(frozen=True)
class Measurer:
    """Measures a quantized graph against its float original."""

    study: Callable[[Mirror], Accuracy]


def measured(graph: Mirror, context: Context) -> Accuracy | None:
    return measurer.study(graph) if (measurer := context.ask(Measurer)) else None


@runtime_checkable
class Requantizer(Protocol):
    """Quantizes the float model again. `recipe` is that of the graph at hand."""

    recipe: Recipe

    @property
    def can_tune(self) -> bool:
        """Whether there are enough calls to hold some out."""

    def quantized(self, recipe: Recipe) -> Accuracy:
        """As a lowering measures it: on all calls, or if it is tuned, as it is `judged`."""

    def held_out(self, recipe: Recipe) -> Accuracy:
        """On the calls that no tuning sees."""

    def judged(self, recipe: Recipe) -> Accuracy:
        """On those, or on all calls if that is worse."""

    def in_float(self, recipe: Recipe) -> Accuracy:
        """The float graph as the recipe changes it."""

    def lowered(self, recipe: Recipe, by_operator: bool = False) -> Lowered:
        """Raises Declined."""

    def network(self, recipe: Recipe, of_weights: bool = False) -> Network:
        """Raises Declined."""

    def flags(self, recipe: Recipe) -> str:
        """The options that give the same model with no search."""


def requantizer(context: Context) -> Requantizer:
    """For a fixer, whose rule has seen that there is one."""
    found = context.ask(Requantizer)
    assert found
    return found


def quantize_again(editor: Editor, context: Context, recipe: Recipe) -> None:
    """Propose a recipe if it lowers the error. The same recipe again may leave the error as it is."""
    model, before = requantizer(context), measured(editor.mirror, context)
    assert before
    after, old, notes = model.quantized(recipe), model.recipe, {}
    if after.sqnr <= before.sqnr - MARGIN_DB * (recipe == old):
        raise Declined(f"the error does not fall: {before.quality} before, {after.quality} after")
    if recipe.wide != old.wide:
        narrow, wide = model.lowered(old), model.lowered(recipe)
        if len(wide.on_cpu) > len(narrow.on_cpu):
            raise Declined("with int16, an operator would leave the NPU")
        if narrow.cycles and wide.cycles:
            notes["cycles"] = f"{narrow.cycles:,} before, {wide.cycles:,} after (Vela's estimates)"
    propose(editor, context, recipe, notes)


def propose(editor: Editor, context: Context, recipe: Recipe, more: Mapping[str, str] = {}) -> None:
    model, before = requantizer(context), measured(editor.mirror, context)
    assert before
    notes = {
        "measured": f"{before.quality} before, {model.quantized(recipe).quality} after",
        **more,
    }
    if recipe.is_best_found and not model.recipe.is_best_found:
        notes["goal"] = "out of reach; the best that was found is kept"
    if recipe.in_float != model.recipe.in_float:
        modules = ", ".join(sorted(recipe.in_float))
        notes["on the CPU"] = f"{modules}, in float; no estimate counts that time"
    if _int16_ends(model.quantized(recipe).mirror) > _int16_ends(editor.mirror):
        notes["inputs and outputs"] = "the NPU now takes or gives int16; the model's own types stay"
    if flags := model.flags(recipe):
        notes["same model"] = flags
    if not recipe.tuning and (settings := _settings(recipe)):
        notes["settings"] = settings
    editor.propose(Proposal(Choices(recipe=recipe), notes=notes))


def _int16_ends(graph: Mirror) -> int:
    ends = [user for node in graph.user_inputs for user in graph.users(node)[:1]]
    ends += [node for *_, node in graph.slots]
    return sum(grid.dtype == "int16" for grid in filter(None, map(grid_of, ends)))


def with_soft_masks(model: Requantizer, recipe: Recipe, quantized: Mirror) -> Recipe:
    """With the smallest mask value that keeps the float model's results."""
    maskings = recipe.maskings | {masking.name for masking, *_ in masked_scores(quantized)}
    for depth in _MASK_DEPTHS:
        if (
            model.in_float(own := replace(recipe, maskings=maskings, mask_depth=depth)).sqnr
            > _SAME_DB
        ):
            return own
    raise Declined("no smaller mask value keeps the float model's results")


def _settings(recipe: Recipe) -> str:
    """How the user gets the same model without graphlint."""
    depth = f"-{recipe.mask_depth:.0f}"
    wide = "set_global(" if recipe.wide == EVERYTHING else f"set_node_name({sorted(recipe.wide)}, "
    lines = {
        "in the quantization configs, eps=2**-24 (epsilon=2**-24 for a16w8)": recipe.finer_minimum,
        "in all quantization configs, MinMaxObserver for HistogramObserver": recipe.unclipped,
        f"a mask value of {depth}; for a boolean mask, QuantizeInfConfig(neg_inf={depth})": recipe.maskings,
        f"quantizer.{wide}get_symmetric_a16w8_quantization_config(epsilon=2**-20))": recipe.wide,
        **{f"quantizer.set_module_name({name!r}, None)": True for name in sorted(recipe.in_float)},
    }  # fmt: skip
    return "\n".join(line for line, applies in lines.items() if applies)
