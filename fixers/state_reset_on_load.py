"""Write shared state's first contents at the first call of any method, and not at each load.

Each method gets a mark in the shared arena. Loading the method clears its mark, and calling it sets it.
A call writes the state only if no mark is set, so a method that is loaded late leaves it alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, fixer

if TYPE_CHECKING:
    from graphlint.compat.emitted import Emitted

#: A set mark. RAM holds it by chance once in 2**64.
_CALLED = 0x2F6A_93C1_5BE7_D048
_MARK_BYTES, _ALIGNMENT = 8, 16


@fixer("state-reset-on-load")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.propose(Proposal(Choices(after_emitting=_write_state_at_first_call)))


def _write_state_at_first_call(program: Emitted) -> None:
    methods = program.sharing_methods
    users = Counter(offset for method in methods for offset in method.state_offsets)
    contents = program.take_first_contents({at for at, count in users.items() if count > 1})
    size = max(method.shared_bytes for method in methods)
    marks = [size + -size % _ALIGNMENT + _ALIGNMENT * number for number in range(len(methods))]
    for method, own in zip(methods, marks):
        method.shared_bytes = marks[-1] + _ALIGNMENT
        jumps = [method.jump_if_equal(at, _CALLED, is_cleared_on_load=at == own) for at in marks]
        for offset, data in contents.items():
            method.write(offset, data)
        method.land(jumps)
        method.write(own, _CALLED.to_bytes(_MARK_BYTES, "little"))
