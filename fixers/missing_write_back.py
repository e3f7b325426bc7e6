"""Clone the value, so that the runtime has a tensor to copy from."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Node, fixer
from graphlint.rewrite import build


@fixer("missing-write-back")
def fix(editor: Editor, faults: Sequence[Fault[Node | int]], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        if isinstance(fault.plan, Node):
            source = graph[fault.plan.inputs[1]]
            editor.reroute(fault.plan, source, build.identity(editor, source, like=fault.plan))
        else:
            editor.set_output(fault.plan, build.identity(editor, fault.nodes[0]))
