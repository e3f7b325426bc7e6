"""Mark the buffer, as `InitializedMutableBufferPass` does."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Node, fixer


@fixer("initial-state-lost")
def fix(editor: Editor, faults: Sequence[Fault[Node]], context: Context) -> None:
    for fault in faults:
        editor.mark(fault.plan, keeps_initial=True)
