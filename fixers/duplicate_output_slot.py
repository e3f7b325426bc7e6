"""Give each slot a tensor of its own."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.ranges import behind_moves
from graphlint.plugin import Context, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build


@fixer("duplicate-output-slot", phase=Phase.STRUCTURE)
def fix(editor: Editor, faults: Sequence[Fault[list[int]]], context: Context) -> None:
    graph = editor.mirror
    for slot in (slot for fault in faults for slot in fault.plan[1:]):
        editor.set_output(slot, _own_tensor(editor, graph[graph.outputs[slot].name], context))


def _own_tensor(editor: Editor, node: Node, context: Context) -> Node:
    if node.op == "dequantize":
        # This costs what a clone would, and gives the partitioner nothing to trip on.
        return editor.copy(node)
    if editor.mirror.dialect == "tosa" and context.oracle:
        from graphlint.tosa import ops

        return ops.solid_copy(editor, node)
    graph = editor.mirror
    if graph.dialect == "aten" and node.is_float and behind_moves(graph, node).op == "input":
        # Once quantized, a clone of an input would give Vela an output that nothing writes.
        return build.call(editor, "aten.mul.Tensor", {"self": node, "other": 1.0}, node.shape, node)
    return build.identity(editor, node)
