"""Ask for the step to be taken again without the guilty pass."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("result-mismatch", phase=Phase.FIRST)
def fix(editor: Editor, faults: Sequence[Fault[str]], context: Context) -> None:
    editor.lower_without(faults[0].plan)
