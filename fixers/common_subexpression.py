"""Replace each repeated value by the first."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("common-subexpression", order=62)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror

    def merged(fault: Fault) -> Editor:
        edit = Editor(graph)
        for repeat, first in fault.plan:
            if repeat.name in graph.by_name and first.name in graph.by_name:
                edit.replace(repeat, first)
        return edit

    if graph.dialect == "tosa" and context.oracle:
        from graphlint.search.descent import improve

        improve(editor, context, lambda _: ([edit] for edit in map(merged, faults) if edit))
        return
    for fault in faults:
        editor.merge(merged(fault))
