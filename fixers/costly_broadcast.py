"""Pass a broadcast constant through an operation, whose result then lies in SRAM."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.state import constants
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer, offer
from graphlint.tosa import ops


@fixer("costly-broadcast", phase=Phase.PLACEMENT)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_staged])


def _staged(mirror: Mirror, node: Node) -> Editor:
    editor = Editor(mirror)

    def stage(value: Node) -> Node:
        if value.name not in constants(mirror) or value.elements == 1:
            return value
        if value.op in ("rescale", "reshape") and len(value.inputs) == 1:
            return editor.copy(value, [stage(mirror.operand(value))])
        return ops.solid_copy(editor, value)

    editor.replace(node, editor.copy(node, [stage(operand) for operand in mirror.operands(node)]))
    return editor
