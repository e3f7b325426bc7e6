"""Replace each repeated value by the first."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer, offer


@fixer("common-subexpression", phase=Phase.SIMPLIFY)
def fix(editor: Editor, faults: Sequence[Fault[list[tuple[Node, Node]]]], context: Context) -> None:
    repeats = {fault.nodes[0].name: fault.plan for fault in faults}

    def merged(graph: Mirror, node: Node) -> Editor:
        edit = Editor(graph)
        for repeat, first in repeats[node.name]:
            if repeat.name in graph.by_name and first.name in graph.by_name:
                edit.replace(repeat, first)
        return edit

    if editor.mirror.dialect == "tosa" and context.oracle:
        offer(editor, faults, context, [merged])
        return
    for fault in faults:
        editor.merge(merged(editor.mirror, fault.nodes[0]))
