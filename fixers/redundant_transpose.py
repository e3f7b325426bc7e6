"""Take the shortcuts that the rule found."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rewrite.shortcuts import shortcuts
from graphlint.rules import Context, Fault, fixer


@fixer("redundant-transpose", order=60)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    if editor.mirror.dialect == "tosa" and context.oracle:
        from graphlint.search.descent import MAX_ROUNDS, improve

        improve(
            editor, context, lambda graph: ([s.editor] for s in shortcuts(graph)), rounds=MAX_ROUNDS
        )
        return
    for fault in faults:
        editor.merge(fault.plan)
