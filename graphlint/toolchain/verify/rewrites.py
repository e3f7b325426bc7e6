"""The record of which TOSA graphs are proved to give the same bits."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import networkx as nx

from ...engine.prove import Proof, Prover
from ...formats.tosa_writer import tosa_digest
from ...ir.mirror import Mirror
from ...native.worker import Worker
from ...tosa.equality import require_equal
from ...tosa.reference import require_valid
from ...vela.oracle import Oracle
from ...vela.streams import Verdict


class Fixed(NamedTuple):
    """The graph that the stream is held to, and whether all fixes on the way to that are proved."""

    mirror: Mirror
    is_proved: bool

    def joined(self, stream: Verdict) -> Verdict:
        """What a verdict on this graph's stream says of the graph before the fixes."""
        if self.is_proved or not stream.is_proved:
            return stream
        return Verdict(unproved="the stream is proved, but an earlier fix is only tested")


class Rewrites:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._proofs: nx.DiGraph[bytes] = nx.DiGraph()

    def prover(self, oracle: Oracle | None) -> Prover:
        def prove(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            self.require_equal(old, edited, oracle)
            return Proof(edited)

        return prove

    def require_equal(self, old: Mirror, new: Mirror, oracle: Oracle | None) -> None:
        """Raises Declined if they differ. The oracle's cache keeps the outcome."""
        before, after = tosa_digest(old), tosa_digest(new)
        if before == after:
            return
        # Vela validates what it compiles.
        if not oracle:
            require_valid(new, self.worker)
        hold = partial(require_equal, old, new, self.worker)
        subject = before, after, repr(new.replaced).encode()
        unproved = oracle.verdict(subject, hold) if oracle else hold()
        if not unproved:
            self._proofs.add_edge(before, after)

    def fixed(self, first: Mirror, last: Mirror) -> Fixed:
        self._proofs.add_nodes_from(ends := [tosa_digest(first), tosa_digest(last)])
        return Fixed(last, nx.has_path(self._proofs, *ends))
