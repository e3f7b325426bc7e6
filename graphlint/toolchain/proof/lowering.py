"""Running a delegate's TOSA graph and its source on the same fingerprints, and telling what is not proved."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...analysis.state import constants
from ...errors import Declined
from ...integers.fingerprints import Algebra, fields
from ...integers.primitives import OutOfRange, Values, wrapped
from ...integers.requantizing import Requantizings
from ...integers.rules import RULES
from ...ir.mirror import Mirror, Node
from ...ir.shelf import Shelf
from ...tosa.estimating import Estimation
from ...tosa.interpreter import require_runnable
from ...tosa.ops import dims
from ...tosa.proof import as_booleans, unknowns
from .source import Source, Tensor, upstream
from .tables import Tables

_GLUE = "input", "quantize", "dequantize", "getitem"
_ANOTHER_FORMULA = "its TOSA has another formula"


class Place(NamedTuple):
    """The TOSA tensor that a test has found for one of the source's, and how to lay it out like that."""

    name: str
    arranged: Callable[[Values], Values]


class Attempt(NamedTuple):
    #: Why each of these operators is not proved.
    unproved: dict[Node, str]
    #: Whether it has got through to the outputs, though some of its operators may overflow or be coarse.
    is_whole: bool = False


def operators_of(source: Mirror) -> list[Node]:
    return [n for n in source.nodes if n.op not in _GLUE and n.name not in constants(source)]


# Products modulo the prime wrap in int64 by design.
@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def attempt(source: Mirror, tosa: Mirror, places: Mapping[str, Place]) -> Attempt:
    """After an operator that is not proved, the proof goes on from the tensor in its place."""
    try:
        require_runnable(tosa)
        return _Proof(source, tosa, places).attempt()
    except (Declined, OutOfRange) as obstacle:
        undefined = "TOSA leaves the result undefined: " * isinstance(obstacle, OutOfRange)
        return Attempt(
            dict.fromkeys(operators_of(source) or source.nodes, f"{undefined}{obstacle}")
        )


class _Proof:
    def __init__(self, source: Mirror, tosa: Mirror, places: Mapping[str, Place]) -> None:
        self.source, self.tosa, self.places = source, tosa, places
        self.algebra = Algebra(RULES, fuses=False)
        self.requantizings = Requantizings(self.algebra)
        #: TOSA's outputs and the tensors in the places, and a checksum of each one that it has.
        self.theirs: dict[str, list[Any]] = {}
        self.checksums: set[int] = set()
        #: The source's tensors that TOSA has too, and why some of them are only taken from there.
        self.shared: set[Node] = set(source.user_inputs)
        self.broken: dict[Node, str] = {}

    def attempt(self) -> Attempt:
        inputs = as_booleans(self.tosa, unknowns(self.algebra, self.tosa))
        given, estimation = self._bound(inputs), self._run_tosa(inputs)
        program = Source(self.source, self.requantizings, Tables(self.tosa), estimation.witnesses)
        outputs = program.outputs(given, self._shared)
        for (*_, own), (*_, theirs), tensor in zip(self.source.slots, self.tosa.slots, outputs):
            if tensor.values is None or not self._are_equal(own, tensor.values, theirs):
                self.broken.setdefault(own, tensor.flaw or _ANOTHER_FORMULA)
        unproved = program.flaws | self._overflows(estimation.doubts)
        for node, flaw in self.broken.items():
            before = upstream(self.source, node, self.shared.__contains__)
            unproved |= dict.fromkeys([n for n in before if n.op not in _GLUE] or [node], flaw)
        return Attempt(
            {n: unproved[n] for n in self.source.nodes if n in unproved}, not self.broken
        )

    def _bound(self, inputs: Sequence[Values]) -> dict[str, Values]:
        """The runtime binds by position, and copies bytes."""
        given = self.source.user_inputs
        # Some releases drop the inputs that nothing reads, and some keep them.
        given = given if len(given) == len(inputs) else list(filter(self.source.users, given))
        ends = [given, self.tosa.user_inputs], [[n for *_, n in g.slots] for g in (self.source, self.tosa)]  # fmt: skip
        for ours, theirs in ends:
            if list(map(_storage, ours)) != list(map(_storage, theirs)):
                raise Declined("TOSA has other inputs or outputs")
        bound = {}
        for node, values in zip(given, inputs):
            stored = values.reshape([dims(node)[axis] for axis in _order(node)])
            stored = wrapped(stored, dtype="u1") if node.dtype == "uint8" else stored
            bound[node.name] = stored.transpose(np.argsort(_order(node)))
        return bound

    def _run_tosa(self, inputs: Sequence[Values]) -> Estimation:
        estimation, shelf = Estimation(self.tosa, self.requantizings), Shelf()
        kept = {*self.tosa.returned, *(place.name for place in self.places.values())}
        for node, values in estimation.tensors(inputs):
            if node.name in kept:
                self.theirs[node.name] = list(map(shelf.put, fields(values)))
            if self.places and node.op != "const":
                self.checksums.add(self._checksum(values))
        return estimation

    def _shared(self, node: Node, tensor: Tensor) -> Tensor:
        if self.places and tensor.values is not None and self._checksum(tensor.values) in self.checksums:  # fmt: skip
            self.shared.add(node)
        elif place := self.places.get(node.name):
            self.shared.add(node)
            self.broken[node] = tensor.flaw or _ANOTHER_FORMULA
            return Tensor(place.arranged(self._their(place.name)), unrounded=tensor.unrounded)
        return tensor

    def _their(self, name: str) -> Values:
        return self.algebra.tensor(*map(np.asarray, self.theirs[name]))

    def _checksum(self, values: Values) -> int:
        """The same in any layout."""
        field = self.algebra.field
        return int(field.hashed(field.name("checksum"), self.algebra.residues(values)).sum())

    def _are_equal(self, node: Node, values: Values, theirs: Node) -> bool:
        stored = wrapped(values, dtype="i1") if node.dtype == "uint8" else values
        sides = stored.transpose(_order(node)), self._their(theirs.name)
        own, other = (self.algebra.residues(side).ravel() for side in sides)
        return np.array_equal(own, other)

    def _overflows(self, doubts: Mapping[Node, str]) -> dict[Node, str]:
        found = dict[Node, str]()
        for node, what in doubts.items():
            if origin := self.source.by_name.get(node.marks.lineage or ""):
                found.setdefault(origin, f"it may come to {what}")
            else:
                last = (operators_of(self.source) or self.source.nodes)[-1]
                found.setdefault(last, f"it, or an operator before it, may come to {what}")
        return found


def _order(node: Node) -> tuple[int, ...]:
    return node.dim_order or tuple(range(len(dims(node))))


def _storage(node: Node) -> tuple[Any, ...]:
    return (node.dtype or "").removeprefix("u"), node.elements
