"""What a check may know besides its graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..ir.choices import Choices
from ..ir.mirror import Mirror
from ..settings import Settings
from .failures import Failure

if TYPE_CHECKING:
    from ..vela.oracle import Oracle


class Event(str, Enum):
    """Why a graph is being examined."""

    # At these, every rule of the graph's stage runs.
    STAGE = ""
    #: Inside a pass, which sees no signature and no partitions.
    IN_PASS = "in a pass"
    DELEGATED = "delegated"

    # At these, only the rules that ask for them.
    QUANTIZING = "quantizing"
    #: Before quantization-aware training, for which a model is in training mode.
    TRAINING = "training"
    #: The model has its observers, or its fake quantizers.
    PREPARED = "prepared"
    #: Before a prepared model's first call.
    CALIBRATING = "calibrating"
    #: After its last one, and before conversion.
    CALIBRATED = "calibrated"
    #: An exported model has been moved from training mode to evaluation, or back.
    SWITCHED = "switched"
    QUANTIZED = "quantized"
    #: Methods that were quantized one by one are about to become one program.
    JOINING = "joining"
    #: Before partitioning, with every method at hand.
    PARTITIONING = "partitioning"
    #: Beside an earlier file of the same program.
    COMPARED = "compared"
    #: A partition's signature, before torch checks it.
    CUTTING_OUT = "cutting out"
    AFTER_PASS = "after a pass"
    #: The lowered program has been run, and agrees with its source.
    AGREED = "agreed"
    EMITTING = "emitting"
    #: After that, when it is settled which state is shared, and which is stored.
    STORING = "storing"
    #: The `.pte` has been measured against the float model.
    SHIPPED = "shipped"
    #: The figures of a finished lowering or a compiled file, beside a baseline's.
    MEASURED = "measured"
    #: With no graph: the interfaces of two files.
    PAIRED = "paired"

    @property
    def is_for_all(self) -> bool:
        return self in (Event.STAGE, Event.IN_PASS, Event.DELEGATED)


Service = TypeVar("Service")


@dataclass(frozen=True)
class Context:
    settings: Settings
    lowering: bool = False
    for_npu: bool = False
    event: Event = Event.STAGE
    #: The same program earlier on.
    before: Mirror | None = None
    #: Asks Vela. It is there in a lowering for Ethos-U.
    oracle: Oracle | None = None
    #: What went wrong outside the graph. Only the rules that may explain it run then.
    failure: Failure | None = None
    #: What this step of a lowering does differently already. None where it cannot be taken again.
    choices: Choices | None = None
    #: Here a rule says what it could not check, and why.
    unchecked: dict[str, str] = field(default_factory=dict)
    #: What only some rules need, and only some moments have. See `services.py`.
    services: tuple[object, ...] = ()

    def ask(self, kind: Callable[..., Service]) -> Service | None:
        """The service of this class, if there is one now."""
        found: Any = (s for s in self.services if isinstance(kind, type) and isinstance(s, kind))
        return cast("Service | None", next(found, None))

    def having(self, *services: object) -> Context:
        return replace(self, services=(*services, *self.services))

    def without(self, kind: type) -> Context:
        return replace(self, services=tuple(s for s in self.services if not isinstance(s, kind)))
