"""Write the rows into the buffer itself. What the call reads is computed as before."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Node, fixer
from graphlint.rewrite import build


@fixer("whole-state-copied")
def fix(editor: Editor, faults: Sequence[Fault[tuple[int, Node]]], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        (write,), (slot, buffer) = fault.nodes, fault.plan
        rows = graph.operand(graph.operands(write)[-1])
        args = {"self": buffer, "indices": write.args["indices"], "values": rows}
        in_place = build.call(
            editor, "aten.index_put_.default", args, buffer.shape, write, buffer.dtype
        )
        editor.set_output(slot, in_place)
