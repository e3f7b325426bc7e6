"""Choices: the ways in which a lowering can differ from the one that the user's script asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from .source import Source

#: In place of the names of all operators.
EVERYTHING = frozenset({"all"})


@dataclass(frozen=True)
class Recipe:
    """What differs from the user's own quantization. Nodes are named as the quantizer sees them."""

    finer_minimum: bool = False
    maskings: frozenset[str] = frozenset()
    mask_depth: float = 0.0
    #: The operators that get int16, or `EVERYTHING`.
    wide: frozenset[str] = frozenset()
    #: The modules that are not quantized.
    in_float: frozenset[str] = frozenset()
    #: Which of `settings.TUNINGS` are made.
    tuning: frozenset[str] = frozenset()
    #: Whether to keep the whole range that calibration saw. A histogram observer cuts off its ends.
    unclipped: bool = False
    #: Whether the search for accuracy has ended here, short of its goal.
    is_best_found: bool = field(default=False, compare=False)


class Site(NamedTuple):
    """The operators of some kinds on one source line. A part that is left out matches any."""

    ops: frozenset[str] = frozenset()
    source: Source | None = None

    def covers(self, node: Any) -> bool:
        return (not self.ops or node.op in self.ops) and self.source in (None, node.source)


@dataclass(frozen=True)
class Choices:
    """What one step of a lowering does differently. The default changes nothing."""

    skipped_passes: tuple[str, ...] = ()
    #: The operators that no partitioner may take.
    on_cpu: tuple[Site, ...] = ()
    #: Rules whose optional fixes are not made, each with the reason.
    withheld: tuple[tuple[str, str], ...] = ()
    #: Each gets the model's graph and a `Values`, and gives a graph that should compute the same.
    workarounds: tuple[Callable[..., Any], ...] = ()

    #: None keeps the user's own quantization.
    recipe: Recipe | None = None
    #: The buffers that all methods use together while they are calibrated.
    shared_in_calibration: tuple[str, ...] = ()
    #: Methods, each with the fixed program that is partitioned in its place. The last one counts.
    repartitioned: tuple[tuple[str, Any], ...] = ()
    #: Options of ExecuTorch's `MemoryPlanningPass`.
    planner: tuple[tuple[str, Any], ...] = ()
    #: Gets the arena sizes of a graph's earlier branches, and gives the next one's offsets.
    place_branch: Callable[[Sequence[Sequence[int]]], Sequence[int]] | None = None
    #: Changes the emitted program before it is written.
    after_emitting: Callable[[Any], None] | None = None

    def plus(self, other: Choices) -> Choices:
        def both(mine: Any, theirs: Any) -> Any:
            return tuple(dict.fromkeys(mine + theirs)) if type(mine) is tuple else theirs or mine

        return Choices(*(both(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)))

    @property
    def is_guess(self) -> bool:
        """Whether only the result of trying it shows that it helps."""
        return bool(self.skipped_passes or self.on_cpu or self.starts_over)

    @property
    def starts_over(self) -> bool:
        """Whether it changes the model, so that the earlier steps must be taken again too."""
        return bool(self.withheld or self.workarounds)


class Proposal(NamedTuple):
    """A fixer's request to take a step again. `fix` and `notes` go into the finding if that works."""

    choices: Choices
    fix: str | None = None
    notes: Mapping[str, str] = {}
