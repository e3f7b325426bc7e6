"""A loaded `.pte`: its methods, and the memory that they share."""

from __future__ import annotations

from ..ethosu.memory import Array
from ..formats.flat import Table
from ..formats.pte_file import TENSOR, PteFile
from .host import Host
from .method import Method
from .values import blank

#: With `share_mutable_buffers`, ExecuTorch plans all methods' state in the arena of this number.
_SHARED_ARENA = 2


class Program:
    def __init__(self, file: PteFile, host: Host) -> None:
        self.file, self.host = file, host
        self.plans = {plan.text(0): plan for plan in file.plans}
        self._methods: dict[str, Method] = {}
        self._shared: dict[int, Array] = {}

    def method(self, name: str) -> Method:
        """A method is loaded once, and keeps its state."""
        if name not in self._methods:
            plan = self.plans[name]
            arenas = [blank(size * bool(i)) for i, size in enumerate(plan.numbers(8, "q"))]
            if len(arenas) == _SHARED_ARENA + 1 and not _has_inputs_in(plan, _SHARED_ARENA):
                own = arenas[_SHARED_ARENA]
                arenas[_SHARED_ARENA] = self._shared.setdefault(len(own), own)
            # Loading writes a method's first contents, over what the others have kept.
            shared = (arena for arena in self._shared.values() if any(arena is a for a in arenas))
            state = [arena.copy() for arena in shared if self._methods]
            self._methods[name] = Method(plan, self.file, arenas, self.host)
            for earlier in state:
                arenas[_SHARED_ARENA][:] = earlier
        return self._methods[name]


def _has_inputs_in(plan: Table, arena: int) -> bool:
    """A planner of the user's own may use that number for ordinary tensors."""
    values = [plan.tables(2)[index] for index in plan.numbers(3, "i")]
    places = (value.required(1).table(6) for value in values if value.number(0, "B") == TENSOR)
    return any(place and place.number(0, "I") == arena for place in places)
