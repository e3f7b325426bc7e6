"""Take the form that the rule's search has found."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Mirror, Phase, fixer


@fixer("memory-budget", phase=Phase.MEMORY)
def fix(editor: Editor, faults: Sequence[Fault[Mirror]], context: Context) -> None:
    editor.continue_from(faults[0].plan)
