"""Cutting the unproved operators out of both graphs, at tensors that are proved equal."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import networkx as nx

from ...analysis.state import constants
from ...ir.mirror import Mirror, Node
from ...tosa.windows import cut_out, returning
from .lowering import GLUE, Place, Proof
from .source import leaves_of, upstream


@dataclass(frozen=True, eq=False)
class Piece:
    """`node` of the source should be TOSA's tensor in this `place`, for any values of the `leaves`."""

    node: Node
    place: Place
    #: The source's operators, in order.
    operators: list[Node]
    leaves: list[Node]
    #: TOSA's operators. Its inputs hold the leaves' elements.
    cut: Mirror
    #: Whether TOSA's tensor has the same nearest operands, or a mark that it comes from these operators.
    is_related: bool


def pieces(proof: Proof) -> Iterator[Piece]:
    """One for each tensor that is not proved, or that comes after a product that may wrap."""
    for node in (node for node in proof.source.nodes if node.name in proof.places):
        place = proof.places[node.name]
        is_open = node in proof.broken or proof.may_wrap & {*proof.operators_for(node)}
        if is_open and node.op != "input" and proof.tosa[place.name].op != "input":
            yield _piece(proof, node, place)


def is_read_alike(proof: Proof, piece: Piece) -> bool:
    """Whether TOSA's tensor is made from the same operands, and is read wherever the source reads the node.

    If not, a pass has fused the node away, and its place was a guess that went wrong.
    """
    checksums, own = proof.checksums, proof.checksums[piece.node]
    twins = [node for node in proof.source.nodes if checksums.get(node) == own]
    if not piece.is_related or twins[0] is not piece.node or proof.broken.keys() & {*twins[1:]}:
        return False
    counterparts = {checksums[node]: node for node in proof.tosa.nodes if node in checksums}
    shared = _shared(proof)
    for reader in (n for n in proof.source.nodes if checksums.get(n, own) != own and n.inputs):
        stops = shared - {checksums[reader]}
        ours = {checksums[leaf] for leaf in _region(proof, proof.source, reader, stops)[1]}
        if own in ours:
            leaves = _region(proof, proof.tosa, counterparts[checksums[reader]], stops)[1]
            theirs = {checksums[leaf] for leaf in leaves}
            if own not in theirs or (theirs - ours) & {checksums[leaf] for leaf in piece.leaves}:
                return False
    return True


def _shared(proof: Proof) -> set[int]:
    return {proof.checksums[node] for node in proof.source.nodes if node in proof.checksums}


def _piece(proof: Proof, node: Node, place: Place) -> Piece:
    """Where one side reads past a shared tensor, the other does so too."""
    source, tosa, checksums = proof.source, proof.tosa, proof.checksums
    result = tosa[place.name]
    firsts = {checksums[n]: n for n in source.nodes[::-1] if n in checksums}
    inputs = {checksums[own] for own in tosa.user_inputs}
    stops = _shared(proof) - {checksums.get(node), checksums.get(result)} | inputs
    count = len(stops)
    while True:
        (inner, leaves), (cut, read) = (
            _region(proof, graph, end, stops) for graph, end in ((source, node), (tosa, result))
        )
        ours, theirs = ({checksums[leaf] for leaf in side} for side in (leaves, read))
        if not (odd := (ours ^ theirs) - inputs):
            break
        stops.remove(max(odd, key=lambda own: source.position[firsts[own].name]))
    operators = [own for own in source.nodes if own in inner and own.op not in GLUE]
    leaves += [firsts[own] for own in theirs - ours]
    fixed = (own for reader in cut for own in reader.inputs if own in constants(tosa))
    stored = (name for own in fixed for name in (own, *nx.ancestors(tosa.graph, own)))
    inside = cut_out(tosa, {*(own.name for own in cut), *stored})
    is_marked = result.marks.lineage in {own.name for own in operators}
    is_related = is_marked or (len(stops) == count and ours == theirs)
    return Piece(node, place, operators, leaves, returning(inside, [place.name]), is_related)


def _region(
    proof: Proof, graph: Mirror, node: Node, stops: Collection[int | None]
) -> tuple[set[Node], list[Node]]:
    """What computes a node from the nearest tensors with these checksums, and those."""
    inner = {*upstream(graph, node, lambda own: proof.checksums.get(own) in stops)}
    return inner, leaves_of(graph, node, inner)
