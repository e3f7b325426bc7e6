"""Whether the program that a step is given is the one that an earlier step gave.

Between two calls a script can do anything: take another model, wrap this one, or edit its weights.
"""

from __future__ import annotations

from typing import Any

from ...analysis.identity import checksums, digest
from ...analysis.verifier import is_sound
from ...errors import Declined
from ...ir.mirror import Mirror
from ..fx.execution import Runner
from ..fx.inputs import Inputs
from ..fx.programs import snapshot
from ..fx.reader import mirror_of
from . import interfaces
from .programs import Differs


class Handed:
    """A program as a step left it. Its weights are not copied, so only their checksums are safe."""

    def __init__(self, program: Any, stage: str) -> None:
        self.graph = mirror_of(snapshot(program), stage)
        self.stored = checksums(self.graph)
        self.digest = digest(self.graph, self.stored) if is_sound(self.graph) else None

    def is_same(self, other: Handed) -> bool:
        return self.digest is not None and self.digest == other.digest

    def is_alike(self, other: Handed, inputs: Inputs) -> bool:
        """Whether another graph has its weights and computes the same, as after a decomposition."""
        own = set(self.stored.values())
        if checksums(self.graph) != self.stored or not own <= set(other.stored.values()):
            return False
        return _computes_the_same(self.graph, other.graph, inputs)


def _computes_the_same(earlier: Mirror, later: Mirror, inputs: Inputs) -> bool:
    if not (is_sound(earlier) and is_sound(later)):
        return False
    try:
        interfaces.require_alike(earlier, later, inputs, Runner(later).state)
    except (Differs, Declined):
        return False
    return True
