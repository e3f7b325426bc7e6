"""Take the shortcuts that the rule found."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rewrite.shortcuts import shortcuts


@fixer("redundant-transpose", phase=Phase.SIMPLIFY)
def fix(editor: Editor, faults: Sequence[Fault[Editor]], context: Context) -> None:
    if editor.mirror.dialect == "tosa" and context.oracle:
        from graphlint.search.descent import MAX_ROUNDS, improve

        improve(
            editor, context, lambda graph: ([s.editor] for s in shortcuts(graph)), rounds=MAX_ROUNDS
        )
        return
    for fault in faults:
        editor.merge(fault.plan)
