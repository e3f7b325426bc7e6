"""Plan memory again."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("overwritten-value")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.separate_branches()
