"""Running a delegate's TOSA graph and its source on the same fingerprints, and listing what is not proved."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...analysis.by_heads import whole_name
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
from ...tosa.probes import is_large
from ...tosa.proof import as_booleans, unknowns
from .source import Source, Tensor, upstream
from .tables import Tables

GLUE = "input", "quantize", "dequantize", "getitem"
_ANOTHER_FORMULA = "the proof could not match it to its TOSA operators"


class Place(NamedTuple):
    """The TOSA tensor that a test has found for one of the source's, and how to lay it out like that."""

    name: str
    arranged: Callable[[Values], Values]


class Attempt(NamedTuple):
    #: Why each of these operators is not proved.
    unproved: dict[Node, str]
    #: Whether it has got through to the outputs, though some of its operators may overflow or be coarse.
    is_whole: bool = False
    #: What it has found on its way. None if it could not start.
    proof: Proof | None = None


def operators_of(source: Mirror) -> list[Node]:
    return [n for n in source.nodes if n.op not in GLUE and n.name not in constants(source)]


# Products modulo the prime wrap in int64 by design.
@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def attempt(
    source: Mirror, tosa: Mirror, places: Mapping[str, Place] | None = None,
    kept: Collection[Node] = (),
) -> Attempt:  # fmt: skip
    """With `places`, it goes on after an operator that is not proved, from the tensor in its place."""
    try:
        require_runnable(tosa)
        return Proof(source, tosa, places, kept).attempt()
    except (Declined, OutOfRange) as obstacle:
        undefined = "TOSA leaves the result undefined: " * isinstance(obstacle, OutOfRange)
        return Attempt(
            dict.fromkeys(operators_of(source) or source.nodes, f"{undefined}{obstacle}")
        )


class Proof:
    """`kept` are the nodes of either graph whose fingerprints are wanted afterwards."""

    def __init__(
        self, source: Mirror, tosa: Mirror, places: Mapping[str, Place] | None,
        kept: Collection[Node],
    ) -> None:  # fmt: skip
        self.source, self.tosa, self.kept = source, tosa, {*kept}
        self.is_matching = places is not None
        #: That of an output is no guess.
        self.places = {**(places or {}), **{own.name: place for own, place in self._outputs()}}
        self.kept |= {tosa[name] for name in (*tosa.returned, *(p.name for p in self.places.values()))}  # fmt: skip
        self.algebra = Algebra(RULES, fuses=False, is_frugal=places is None and is_large(tosa))
        self.requantizings = Requantizings(self.algebra)
        #: Of TOSA's tensors, and of those of the source that TOSA has too, in any layout.
        self.checksums: dict[Node, int] = {}
        #: Why each of these tensors of the source is only taken from TOSA, or is not its output.
        self.broken: dict[Node, str] = {}
        #: The operators with a product that may wrap. Any other overflow leaves the result undefined.
        self.may_wrap: set[Node] = set()
        self._theirs: set[int] = set()
        self._shelf, self._fields = Shelf(), dict[Node, list[Any]]()

    def attempt(self) -> Attempt:
        inputs = as_booleans(self.tosa, unknowns(self.algebra, self.tosa))
        given, estimation = self._bound(inputs), self._run_tosa(inputs)
        tables = Tables(estimation.looked_up)
        program = Source(self.source, self.requantizings, tables, estimation.witnesses)
        outputs = program.outputs(given, self._shared)
        for (own, place), tensor in zip(self._outputs(), outputs):
            if tensor.values is None or not self._are_equal(own, tensor.values, place):
                self.broken.setdefault(own, tensor.flaw or _ANOTHER_FORMULA)
        products = {node: what for node, what in estimation.doubts.items() if node.op == "mul"}
        self.may_wrap = {*self._overflows(products)}
        unproved = program.flaws | self._overflows(estimation.doubts)
        for node, flaw in self.broken.items():
            unproved |= dict.fromkeys(self.operators_for(node) or [node], flaw)
        in_order = {n: unproved[n] for n in self.source.nodes if n in unproved}
        return Attempt(in_order, not self.broken, self)

    def operators_for(self, node: Node) -> list[Node]:
        """What computes a tensor of the source from the nearest ones that TOSA has too."""
        before = upstream(self.source, node, self.checksums.__contains__)
        return [own for own in before if own.op not in GLUE]

    def _outputs(self) -> list[tuple[Node, Place]]:
        slots = zip(self.source.slots, self.tosa.slots)
        return [(own, Place(theirs.name, partial(_as_read, own))) for (*_, own), (*_, theirs) in slots]  # fmt: skip

    def fingerprints(self, node: Node) -> Values:
        """Of one that is kept."""
        return self.algebra.tensor(*map(np.asarray, self._fields[node]))

    def _note(self, node: Node, values: Values) -> None:
        if node in self.kept:
            self._fields[node] = list(map(self._shelf.put, fields(values)))
        if node.op == "input" or (self.is_matching and node.op != "const"):
            self.checksums[node] = self._checksum(values)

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
        for node, twin, values in zip(given, self.tosa.user_inputs, inputs):
            self._note(twin, values)
            self._note(node, read := _as_read(node, values))
            bound[node.name] = wrapped(read, dtype="u1") if node.dtype == "uint8" else read
        return bound

    def _run_tosa(self, inputs: Sequence[Values]) -> Estimation:
        estimation = Estimation(self.tosa, self.requantizings)
        for node, values in estimation.tensors(inputs):
            if node.op != "input":
                self._note(self.tosa[node.name], values)
        self._theirs = {*self.checksums.values()}
        return estimation

    def _shared(self, node: Node, tensor: Tensor) -> Tensor:
        # A constant is in no place of its own, whichever tensor had its values in a test.
        if not self.is_matching or isinstance(tensor.values, np.ndarray):
            return tensor
        if tensor.values is None or self._checksum(tensor.values) not in self._theirs:
            if not (place := self.places.get(node.name)):
                return tensor
            self.broken[node] = tensor.flaw or _ANOTHER_FORMULA
            tensor = Tensor(self._in(place), unrounded=tensor.unrounded)
        self._note(node, tensor.values)
        return tensor

    def _in(self, place: Place) -> Values:
        return place.arranged(self.fingerprints(self.tosa[place.name]))

    def _checksum(self, values: Values) -> int:
        field = self.algebra.field
        return int(field.hashed(field.name("checksum"), self.algebra.residues(values)).sum())

    def _are_equal(self, node: Node, values: Values, place: Place) -> bool:
        stored = wrapped(values, dtype="i1") if node.dtype == "uint8" else values
        own, other = (self.algebra.residues(side).ravel() for side in (stored, self._in(place)))
        return np.array_equal(own, other)

    def _overflows(self, doubts: Mapping[Node, str]) -> dict[Node, str]:
        found, origins = dict[Node, str](), {whole_name(own): own for own in self.source.nodes}
        for node, what in doubts.items():
            if origin := origins.get(node.marks.lineage or ""):
                found.setdefault(origin, f"it may produce {what}")
            else:
                last = (operators_of(self.source) or self.source.nodes)[-1]
                found.setdefault(last, f"it or an operator before it may produce {what}")
        return found


def _as_read(node: Node, stored: Values) -> Values:
    order = node.dim_order or tuple(range(len(dims(node))))
    return stored.reshape([dims(node)[axis] for axis in order]).transpose(np.argsort(order))


def _storage(node: Node) -> tuple[Any, ...]:
    return (node.dtype or "").removeprefix("u"), node.elements
