"""What each stage owes the engine: a proof that an edited graph may take the old one's place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..ir.mirror import Mirror


class Proof(NamedTuple):
    """The mirror of the real, edited program. `notes` tell what the proof measured."""

    mirror: Mirror
    notes: Mapping[str, str] = {}


#: Gets the old mirror, the edited one, and whether the edit is unsafe. It may raise Declined.
Prover = Callable[[Mirror, Mirror, bool], Proof]
