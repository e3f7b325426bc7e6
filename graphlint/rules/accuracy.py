"""What a rule may ask about a quantized program that has its float original at hand."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ..analysis.roundings import Rounding
from ..findings import Quality
from ..ir.mirror import Mirror, Node, Recipe
from .context import Context

#: Below this, a quantized model is seldom the same model.
POOR_SQNR = 12.0
#: Below this, a quarter or more of an output's power is noise.
NOISE_SQNR = 6.0
#: The goal of an unsafe fix where the user has set none.
GOOD_SQNR = 20.0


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


def requantizer(context: Context) -> Requantizer:
    """For a fixer, whose rule has seen that there is one."""
    found = context.ask(Requantizer)
    assert found
    return found
