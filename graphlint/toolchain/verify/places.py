"""Testing the operators that a proof leaves open, once each source tensor is paired with a TOSA tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...errors import Declined
from ...ir.mirror import Mirror, Node
from ...tosa.probes import trials_for
from ..proof.lowering import Place, Proof, attempt
from ..proof.pieces import Piece, is_read_alike, pieces
from .forced import ForcedTest

#: Each time that places turn out wrong, the proof is made again without them.
_ROUNDS = 6


def unproved_after_tests(
    source: Mirror, tosa: Mirror, places: Mapping[str, Place]
) -> dict[Node, str]:
    """Why each of these operators is only tested. Raises Differs, or Declined."""
    places = dict(places)
    for _ in range(_ROUNDS):
        unproved, _, proof = attempt(source, tosa, places)
        if not (found := list(pieces(proof)) if proof else []):
            return unproved
        leaves = (tosa[n.name] for piece in found for n in piece.cut.user_inputs)
        kept = {*leaves, *(leaf for piece in found for leaf in piece.leaves)}
        proof = attempt(source, tosa, places, kept).proof
        assert proof
        if not (misplaced := _misplaced(proof, found)):
            return unproved
        places = {name: place for name, place in places.items() if name not in misplaced}
    raise Declined(
        "some operators have no proof, and their results cannot be found in TOSA to test them"
    )


def _misplaced(proof: Proof, found: Sequence[Piece]) -> set[str]:
    """The tensors whose places may not be theirs. Raises Differs for a fault that is beyond such doubt."""
    names, suspect = set[str](), set[int | None]()
    guesses = [piece for piece in found if piece.node.name not in proof.source.returned]
    for piece in found:
        read, doubted = {proof.checksums[leaf] for leaf in piece.leaves}, list[Piece]()
        if read and read.isdisjoint(suspect):
            test = ForcedTest(proof, piece, trials_for(piece.cut, len(found)))
            if not (failure := test.failure()) and test.has_run:
                continue
            near = (p for p in guesses if p is piece or proof.checksums[p.node] in read)
            doubted = [own for own in near if not is_read_alike(proof, own)]
            if failure and not doubted and not (piece in guesses and test.fits_nearby(failure)):
                raise test.differs(failure)
            names |= {own.node.name for own in doubted or [piece] if own in guesses}
        suspect |= {proof.checksums.get(own.node) for own in (piece, *doubted)}
    return names
