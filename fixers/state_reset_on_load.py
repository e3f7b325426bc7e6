"""Have the emitted methods start their shared state themselves."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("state-reset-on-load")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.start_state_once()
