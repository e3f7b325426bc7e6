"""Running a delegate's source on fingerprints. A tensor that is near enough to TOSA's takes its fingerprint."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
from torch import fx

from ...analysis.quantization import grid_of
from ...analysis.state import constants
from ...errors import Declined
from ...integers.fingerprints import Fingerprints, fields
from ...integers.linear import Linear
from ...integers.primitives import Array, Values
from ...integers.requantizing import Requantizings
from ...ir.mirror import Mirror, Node
from ..fx.execution import as_array, stored_values
from .integers import result_of
from .regions import Region, clamp_of, is_integer
from .selections import only_moves
from .tables import Tables

#: How many ways to read an operator's operands are tried.
_MOST_READINGS = 9


@dataclass(frozen=True)
class Tensor:
    """A tensor of integers. For some readers a pass leaves out its clamp, or its rounding too."""

    #: None where TOSA has nothing near it, and then `flaw` says why.
    values: Values | None
    flaw: str | None = None
    #: The kind that its fingerprints had before the clamp.
    unclamped: int | None = None
    unrounded: Sequence[Linear] = ()

    def readings(self) -> Iterator[Linear]:
        if self.values is not None:
            yield Linear.of(self.values)
        if self.unclamped and isinstance(self.values, Fingerprints):
            yield Linear.of(self.values.algebra.tensor(self.values.core, self.unclamped))
        yield from self.unrounded


class Source:
    def __init__(
        self, graph: Mirror, requantizings: Requantizings, tables: Tables,
        witnesses: Mapping[str, Sequence[int]],
    ) -> None:  # fmt: skip
        self.witnesses = witnesses
        self.graph, self.requantizings, self.tables = graph, requantizings, tables
        self._constants = stored_values(graph)
        #: The operators that are right but for something, such as a coarse table.
        self.flaws: dict[Node, str] = {}

    def outputs(
        self, inputs: Mapping[str, Values], adjust: Callable[[Node, Tensor], Tensor]
    ) -> list[Tensor]:
        """`adjust` gives what the readers of a tensor get in its place."""
        graph, tensors = self.graph, {name: Tensor(values) for name, values in inputs.items()}
        computed = (n for n in graph.nodes if n.op != "input" and n.name not in constants(graph))
        reads = {node: self._leaves(node) for node in computed if is_integer(node)}
        last_read = {name: node for node, names in reads.items() for name in names}
        for node, names in reads.items():
            tensors[node.name] = adjust(node, self._tensor(node, {n: tensors[n] for n in names}))
            for name in (n for n in names if last_read[n] is node and n not in graph.returned):
                del tensors[name]
        return [
            tensors.get(node.name) or Tensor(self._region({}).integers(graph.outputs[slot]))
            for slot, _, node in graph.slots
        ]

    def _leaves(self, node: Node) -> list[str]:
        """The tensors of integers that a node is computed from, with only floats in between."""
        before = upstream(self.graph, node, is_integer)
        return list(dict.fromkeys(
            own.name for inner in before for own in self.graph.operands(inner)
            if is_integer(own) and own.name not in constants(self.graph)
        ))  # fmt: skip

    def _tensor(self, node: Node, operands: Mapping[str, Tensor]) -> Tensor:
        flaws, unrounded = [tensor.flaw for tensor in operands.values()], list[Linear]()
        maker, is_full = self.graph.operand(node), _clamps_to_its_type(node)
        first, choices = None, product(*(tensor.readings() for tensor in operands.values()))
        for choice in islice(choices, _MOST_READINGS):
            region, values = self._region(dict(zip(operands, choice))), None
            try:
                values = result_of(region, node)
            except Declined as flaw:
                flaws.append(str(flaw))
            own = [region.unrounded[maker]] if is_full and maker in region.unrounded else []
            if values is not None:
                self.flaws |= region.flaws
                unclamped = self._unclamped(node, region, operands) if is_full else None
                tensor = Tensor(values, None, unclamped, own)
                if self._is_its_own(maker, values):
                    return tensor
                first = first or tensor
            unrounded += own
        return first or Tensor(None, next(filter(None, flaws)), unrounded=unrounded)

    def _is_its_own(self, maker: Node, values: Values) -> bool:
        """TOSA may have an operator's twin too, which reads the same operands in another way."""
        cores = self.witnesses.get(maker.name)
        return not cores or any((fields(values)[0] == core).any() for core in cores)

    def _unclamped(self, node: Node, region: Region, operands: Mapping[str, Tensor]) -> int | None:
        """Only a quantize's own clamp may be left out, and never an activation's."""
        maker = self.graph.operand(node)
        while only_moves(maker):
            maker = self.graph.operand(maker)
        if maker.op == "dequantize" and region.unrounded.get(maker, Linear(())).is_identity:
            return operands[maker.inputs[0]].unclamped
        return region.unclamped.get(maker)

    def _region(self, leaves: Mapping[str, Linear]) -> Region:
        return Region(self.graph, leaves, self._constant, self.requantizings, self.tables)

    def _constant(self, node: Node) -> Array:
        return as_array(self._computed(node.origin))

    def _computed(self, node: fx.Node) -> Any:
        if node.name in self._constants:
            return self._constants[node.name]
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._computed)
        value = node.target(*args, **kwargs)
        if len(node.users) > 1:
            self._constants[node.name] = value
        return value


def _clamps_to_its_type(node: Node) -> bool:
    """A narrower grid may stand for an activation."""
    grid = grid_of(node)
    return bool(grid and clamp_of(grid) == (np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max))


def upstream(graph: Mirror, node: Node, stops: Callable[[Node], bool]) -> list[Node]:
    """A node and what it is computed from, up to constants and to the nodes where it `stops`."""
    found, fixed = {node: None}, constants(graph)
    for inner in (waiting := [node]):
        fresh = (own for own in graph.operands(inner) if own not in found and own.name not in fixed)
        for own in (own for own in fresh if not stops(own)):
            found[own] = None
            waiting.append(own)
    return waiting


def leaves_of(graph: Mirror, node: Node, inner: Collection[Node]) -> list[Node]:
    """What a node reads through the `inner` ones, but for constants, in the order of the operands."""
    leaves, waiting, seen = [], [node], set[Node]()
    while waiting:
        if (own := waiting.pop()) not in seen and own.name not in constants(graph):
            seen.add(own)
            leaves += [own] * (own not in inner)
            waiting += graph.operands(own)[::-1] if own in inner else []
    return leaves
