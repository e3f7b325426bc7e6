"""Copy the input to the output with an operation that Vela keeps."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer
from graphlint.tosa import ops


@fixer("pass-through-output", order=12)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        editor.set_output(fault.plan, ops.solid_copy(editor, graph[graph.outputs[fault.plan].name]))
