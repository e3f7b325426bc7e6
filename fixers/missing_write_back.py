"""Clone the value, so that the runtime has a tensor to copy from."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.mirror import Node
from graphlint.rewrite import build
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("missing-write-back", order=22)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        if isinstance(fault.plan, Node):
            source = graph[fault.plan.inputs[1]]
            editor.reroute(fault.plan, source, build.identity(editor, source, like=fault.plan))
        else:
            editor.set_output(fault.plan, build.identity(editor, fault.nodes[0]))
