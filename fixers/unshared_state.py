"""Have the memory planner put all methods' state in one arena."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("unshared-state")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.share_state()
