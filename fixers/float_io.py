"""Drop the conversions at the program's boundary."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("float-io", order=66)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    adapted = {}
    for node in (node for fault in faults for node in fault.nodes):
        if node.op == "input":
            users = graph.users(node)
            editor.update(
                node,
                dtype=users[0].dtype,
                marks={**node.marks, "adapt": ("quantize", grid_of(users[0]))},
            )
            for user in users:
                editor.replace(user, node)
        for slot, spec, returned in graph.slots:
            if returned is node and spec.role == "user":
                editor.set_output(slot, graph.operand(node))
                adapted[slot] = ("quantize", grid_of(node))
    editor.facts["adapt_outputs"] = adapted
