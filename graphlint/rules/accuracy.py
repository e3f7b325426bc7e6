"""What a rule may ask about a quantized program that has its float original at hand."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ..analysis.roundings import Rounding
from ..errors import Declined
from ..findings import Quality
from ..ir.choices import Choices, Proposal, Recipe
from ..ir.mirror import Mirror, Node
from ..rewrite.editor import Editor
from .context import Context

#: Below this, a quantized model is seldom the same model.
POOR_SQNR = 12.0
#: Below this, a quarter or more of an output's power is noise.
NOISE_SQNR = 6.0
#: The goal of an unsafe fix where the user has set none.
GOOD_SQNR = 20.0
#: How many dB an edit that rounds differently may cost.
MARGIN_DB = 1.0


@dataclass(frozen=True)
class Culprit:
    """A tensor that `node` makes, or a weight that it reads, with its share of the outputs' error."""

    node: Node
    is_weight: bool
    share: float
    cause: str


class Accuracy(Protocol):
    mirror: Mirror

    @property
    def sqnr(self) -> float:
        """The quality's dB, or minus infinity."""

    def with_all_but(self, spared: Collection[Rounding]) -> float:
        """An estimate of the dB if these tensors were not rounded."""

    def worst_roundings(self, least: float) -> list[Rounding]:
        """Those with at least this share of the error, worst first."""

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
    #: That of the NPU, such as `u85`.
    family: str | None

    def quantized(self, recipe: Recipe) -> Accuracy: ...

    def in_float(self, recipe: Recipe) -> Accuracy:
        """The float graph as the recipe changes it."""

    def cycles(self, before: Mirror, after: Mirror) -> str:
        """Vela's estimates for two quantized graphs, in words. Raises Declined if `after` leaves the NPU."""


def requantizer(context: Context) -> Requantizer:
    """For a fixer, whose rule has seen that there is one."""
    found = context.ask(Requantizer)
    assert found
    return found


def quantize_again(editor: Editor, context: Context, recipe: Recipe) -> None:
    """Propose a recipe if it lowers the error. The same recipe again may leave the error as it is."""
    model, before = requantizer(context), measured(editor.mirror, context)
    assert before
    after, old = model.quantized(recipe), model.recipe
    notes = {"measured": f"{before.quality} before, {after.quality} after"}
    if after.sqnr <= before.sqnr - MARGIN_DB * (recipe == old):
        raise Declined(f"the error does not fall: {notes['measured']}")
    if recipe.wide != old.wide or recipe.unclipped != old.unclipped:
        notes["cycles"] = model.cycles(before.mirror, after.mirror)
    if recipe.is_best_found and not old.is_best_found:
        notes["goal"] = "out of reach; the best that was found is kept"
    if settings := _settings(recipe):
        notes["settings"] = settings
    editor.propose(Proposal(Choices(recipe=recipe), notes=notes))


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
