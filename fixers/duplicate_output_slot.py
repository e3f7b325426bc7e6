"""Give each slot a tensor of its own."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint import build
from graphlint.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("duplicate-output-slot", order=20)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for fault in faults:
        (node,) = fault.nodes
        for slot in fault.plan[1:]:
            # A second dequantize node costs what a clone would, and gives the partitioner nothing to trip on.
            editor.set_output(
                slot, editor.copy(node) if node.op == "dequantize" else build.identity(editor, node)
            )
