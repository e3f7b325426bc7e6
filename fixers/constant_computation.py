"""Compute once, on the reference model, what the NPU would compute on every call."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Declined, Editor, Fault, Mirror, Node, Phase, fixer, offer
from graphlint.tosa import ops, reference
from graphlint.tosa.windows import cut_out, returning


@fixer("constant-computation", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    assert context.oracle
    results = [fault.nodes[0] for fault in faults]
    needed = {node.name for node in results}
    for node in reversed(editor.mirror.nodes):
        needed.update(node.inputs if node.name in needed else ())
    part = returning(cut_out(editor.mirror, needed), [node.name for node in results])
    (values,) = reference.run(part, [[]], context.oracle.worker)
    if values is None:
        raise Declined("the reference model gives no defined result")

    computed = {node.name: value for node, value in zip(results, values)}

    def stored(mirror: Mirror, node: Node) -> Editor:
        edit = Editor(mirror)
        edit.replace(node, ops.const_node(edit, ops.constant(computed[node.name]), node))
        return edit

    offer(editor, faults, context, [stored])
