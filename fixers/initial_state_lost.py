"""Mark the buffer, as `InitializedMutableBufferPass` does."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("initial-state-lost", order=24)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for fault in faults:
        editor.mark(fault.plan, keeps_initial=True)
