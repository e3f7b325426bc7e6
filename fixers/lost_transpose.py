"""Ask for the delegate to be lowered again without the pass at fault."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("lost-transpose", order=2)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.facts["lower_again"] = True
