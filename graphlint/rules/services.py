"""What a rule may get from `context.ask`, beside `Support`, `Measurer` and `Surroundings`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from ..analysis.history import Steps
from ..figures import Figures, Interface
from ..findings import Finding, Quality
from ..ir.mirror import Mirror
from .support import Values


@dataclass(frozen=True)
class Passes:
    """The graph after each pass since `context.before`. Asking may run the passes again."""

    steps: Callable[[], Steps]


@dataclass(frozen=True)
class Methods:
    """All methods of the program, and whether it is set to keep one state for them."""

    graphs: Sequence[Mirror]
    share_state: bool = False
    #: The buffers that are one tensor in the source, where that is known.
    shared: Collection[str] = ()
    #: Whether the memory planner is one that can be set to share state.
    can_share: bool = False


@dataclass(frozen=True)
class Sources:
    """The model's own graphs, which a workaround can change before the lowering starts over."""

    graphs: Sequence[Mirror]
    values: Values


@dataclass(frozen=True)
class IdleOverrides:
    """The quantizer's settings for single modules that apply to no operator, with the known paths."""

    known: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Accepted:
    """A file's figures in the baseline, and now.

    The graph has a node `layer MODULE` for each layer's line, and one under each key of `warnings`,
    which are those that the baseline does not know.
    """

    name: str
    old: Figures
    new: Figures
    warnings: Mapping[str, Finding]


@dataclass(frozen=True)
class Interfaces:
    """Those of two files that are compared."""

    old: Interface
    new: Interface


@dataclass(frozen=True)
class ShippedQuality:
    """How the `.pte` agrees with the float model."""

    quality: Quality
    #: How the quantized module did, on the same calls.
    unlowered: Quality | None = None
    #: Whether the file is only a trial of a search, which holds it to the goal itself.
    is_trial: bool = False


@dataclass(frozen=True)
class FrozenBuffers:
    """The buffers that a quantized method has as constants, each with another method that writes it."""

    writers: Mapping[str, str]


class Repartitioning:
    """At the `partition` stage, a fix may change more than tags."""


class ProvedLater:
    """The graph's last command stream will be held to the first graph, so none on the way need be."""


class LaterTransposes:
    """A later fixer will give the transposes that a cost fix leaves their cheapest form."""


@dataclass(frozen=True)
class LoweredForCore:
    """What the Cortex-M passes were told of the CPU."""

    has_helium: bool


@dataclass(frozen=True)
class Magnitudes:
    """Gives the largest absolute value that a node has on the inputs at hand."""

    largest: Callable[[str], float]


@dataclass(frozen=True)
class CalibratedOn:
    """What calibration gave each float input: its smallest value, and its largest."""

    ranges: Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class SeparateCopies:
    """The buffers that another method being calibrated shares in the source, and has a copy of."""

    targets: Sequence[str]
