"""Whether the program that a script passes in is the one that an earlier step returned."""

from __future__ import annotations

from typing import Any

from ...analysis.identity import checksums, digest
from ...analysis.quantization import grid_of
from ...analysis.verifier import is_sound
from ...compat.programs import snapshot
from ...errors import Declined
from ...ir.mirror import Mirror
from ...ir.sizes import static
from ..fx.execution import Runner, storage_of, stored_values
from ..fx.inputs import Inputs
from ..fx.reader import mirror_of
from . import interfaces
from .programs import Differs


class Identity:
    """A program as a step left it. Its weights are not copied, so only their checksums are safe."""

    def __init__(self, program: Any, stage: str) -> None:
        self.graph = mirror_of(snapshot(program), stage)
        self.stored = checksums(self.graph)
        self.digest = digest(self.graph, self.stored) if is_sound(self.graph) else None

    def is_same(self, other: Identity) -> bool:
        return self.digest is not None and self.digest == other.digest

    def nearness(self, other: Identity) -> tuple[int, bool]:
        """Tells twins apart: models with equal operators, weights and scales, but other calibration."""
        shapes = ([node.shape for node in side.graph.user_inputs] for side in (self, other))
        return len(_memory(self.graph) & _memory(other.graph)), next(shapes) == next(shapes)

    def is_alike(self, other: Identity, inputs: Inputs) -> bool:
        """Whether another graph has its weights and scales, and computes the same, as after a decomposition."""
        own = set(self.stored.values())
        if checksums(self.graph) != self.stored or not own <= set(other.stored.values()):
            return False
        if not _grids(other.graph) <= _grids(self.graph):
            return False
        # A model with dynamic sizes may have been exported again for one size.
        pair = sorted((self.graph, other.graph), key=_dynamic_inputs)
        return _computes_the_same(pair[0], pair[1], inputs)


def _memory(graph: Mirror) -> set[Any]:
    return set(map(storage_of, stored_values(graph).values())) - {None}


def _grids(graph: Mirror) -> set[Any]:
    return {grid_of(node) for inner in graph.walk() for node in inner.nodes} - {None}


def _dynamic_inputs(graph: Mirror) -> int:
    return sum(static(node.shape) is None for node in graph.user_inputs)


def _computes_the_same(earlier: Mirror, later: Mirror, inputs: Inputs) -> bool:
    if not (is_sound(earlier) and is_sound(later)):
        return False
    try:
        interfaces.require_alike(earlier, later, inputs, Runner(later).state)
    except (Differs, Declined):
        return False
    return True
