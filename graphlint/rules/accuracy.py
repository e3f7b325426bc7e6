"""What a rule may ask about a quantized program that has its float original at hand."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from ..findings import Quality
from ..ir.mirror import Node

#: Below this, a quantized model is seldom the same model.
POOR_SQNR = 12.0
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
    @property
    def quality(self) -> Quality | None:
        """None if no output is a float tensor with a signal in it."""

    def culprits(self) -> list[Culprit]:
        """The few that matter, worst first."""

    def with_only(self, quantize_nodes: Collection[str]) -> float:
        """The outputs' dB if nothing but these tensors were rounded."""

    def starved(self) -> list[tuple[Node, float]]:
        """Quantize nodes whose scale is the observer's minimum, with the few levels that they use."""
