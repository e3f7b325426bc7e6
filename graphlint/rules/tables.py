"""What a rule may ask about the int16 tables of a TOSA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.mirror import Mirror, Node

#: A table that leaves less than this, and costs more than `DOUBLED`, makes the result wrong.
_AMPLE_DB = 60.0
DOUBLED_DB = 3.0


@dataclass(frozen=True, eq=False)
class CoarseTable:
    """A table that costs the model accuracy. The dB are those of the output that it costs most."""

    table: Node
    #: The operator that it stands for, and that operator's result for each int16 input.
    operator: Node
    function: Any
    exact_db: float
    table_db: float

    @property
    def is_wrong(self) -> bool:
        return self.exact_db - self.table_db > DOUBLED_DB and self.table_db < _AMPLE_DB

    def __str__(self) -> str:
        fault = "cannot follow its function" if self.is_wrong else "is coarse"
        return (
            f"the int16 table for {self.operator.op} {fault}, "
            f"and takes the model from {self.exact_db:.0f} dB to {self.table_db:.0f} dB"
        )


@dataclass(frozen=True)
class Tables:
    coarse: Callable[[Mirror], Sequence[CoarseTable]]
