"""What a check may know besides its graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from ..analysis.history import Steps
from ..analysis.surroundings import Surroundings
from ..findings import Estimate
from ..ir.mirror import Mirror
from ..settings import Settings
from .accuracy import Accuracy
from .failures import Failure
from .support import Support

if TYPE_CHECKING:
    from ..vela.oracle import Oracle


class Event(str, Enum):
    """Why a graph is being examined."""

    # At these, every rule of the graph's stage runs.
    STAGE = ""
    TRANSFORMED = "transformed"
    #: Inside a pass, which sees no signature and no partitions.
    IN_PASS = "in a pass"
    DELEGATED = "delegated"

    # At these, only the rules that ask for them.
    QUANTIZING = "quantizing"
    #: Before quantization-aware training, for which a model is in training mode.
    TRAINING = "training"
    #: The model has its observers, or its fake quantizers.
    PREPARED = "prepared"
    QUANTIZED = "quantized"
    #: Beside an earlier file of the same program.
    COMPARED = "compared"
    #: A partition whose signature torch has refused.
    REFUSED = "refused"
    AFTER_PASS = "after a pass"
    #: In search of the backend pass behind a wrong result, among graphs that cannot be run.
    TRACED = "traced"
    #: The lowered program has been run, and agrees with its source.
    AGREED = "agreed"
    EMITTING = "emitting"
    #: With no graph: the figures of a finished lowering.
    MEASURED = "measured"

    @property
    def is_for_all(self) -> bool:
        return self in (Event.STAGE, Event.TRANSFORMED, Event.IN_PASS, Event.DELEGATED)


@dataclass(frozen=True)
class Context:
    settings: Settings
    lowering: bool = False
    for_npu: bool = False
    event: Event = Event.STAGE
    #: The same program earlier on, and the graph after each pass since then.
    before: Mirror | None = None
    passes: Callable[[], Steps] | None = None
    #: All methods of the program, and whether it is set to keep one state for them.
    methods: Sequence[Mirror] = ()
    shares_state: bool = False
    #: Measures a quantized graph against its float original, where that is at hand.
    accuracy: Callable[[Mirror], Accuracy] | None = None
    #: The quantizer's settings for single modules that apply to no operator, with the known paths.
    idle_overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Asks Arm's backend what it takes. It is there before a lowering for Ethos-U.
    support: Support | None = None
    #: Asks Vela. It is there in a lowering for Ethos-U.
    oracle: Oracle | None = None
    #: At the `tosa` stage: the memory that the rest of the method will take.
    surroundings: Surroundings = field(default_factory=Surroundings)
    #: What went wrong outside the graph. Only the rules that may explain it run then.
    failure: Failure | None = None
    #: At the `partition` stage: whether a fix may change more than tags.
    may_repartition: bool = False
    #: The rules whose fixes must not be made, each with the reason.
    withheld: Mapping[str, str] = field(default_factory=dict)
    #: Whether a later fixer will respell the transposes that a cost fix leaves.
    respells: bool = False
    #: Vela's estimate for the whole program, and the figures that a baseline has accepted.
    estimate: Estimate | None = None
    accepted: Mapping[str, int] = field(default_factory=dict)
    #: Here a rule says what it could not check, and why.
    unchecked: dict[str, str] = field(default_factory=dict)

    @property
    def may_requantize(self) -> bool:
        return self.event is Event.QUANTIZED and self.accuracy is not None
