"""What a rule may ask of Arm's quantizer and partitioner, about one operator of an exported graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ..ir.mirror import Mirror, Node


class Trial(NamedTuple):
    """How many operators a lowering left on the CPU, and Vela's cycles for the rest."""

    on_cpu: int
    cycles: int | None


class Values(Protocol):
    def constant(self, graph: Mirror, node: Node) -> Any:
        """The numpy value of a node that depends on constants alone."""

    def apply(self, graph: Mirror, node: Node, values: Any) -> Any:
        """An operator's result for another first operand, in numpy."""


@runtime_checkable
class Support(Values, Protocol):
    def alone(self, graph: Mirror, nodes: Sequence[Node], stores: bool = True) -> Mirror:
        """Some operators as a float graph of their own, in which they keep their names.

        Without `stores`, their constants become inputs, so that nothing is folded away.
        """

    def trial(self, small: Mirror, priced: bool) -> Trial:
        """What becomes of such a graph, edited or not, when it is quantized and lowered."""
