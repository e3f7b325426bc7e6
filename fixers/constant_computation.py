"""Compute once, on the reference model, what the NPU would compute on every call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from graphlint.errors import Declined
from graphlint.ir.mirror import Mirror
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer
from graphlint.search.descent import improve
from graphlint.tosa import ops, reference
from graphlint.tosa.windows import cut_out


@fixer("constant-computation", order=68)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    assert context.oracle
    results = [
        node for fault in faults for node in fault.plan if node.name in editor.mirror.by_name
    ]
    needed = {node.name for node in results}
    for node in reversed(editor.mirror.nodes):
        needed.update(node.inputs if node.name in needed else ())
    part = reference.returning(cut_out(editor.mirror, needed), [node.name for node in results])
    (values,) = reference.run(part, [[]], context.oracle.worker)
    if values is None:
        raise Declined("the reference model gives no defined result")

    def places(mirror: Mirror) -> Iterator[Iterable[Editor]]:
        for node, value in zip(results, values):
            edit = Editor(mirror)
            edit.replace(node, ops.const_node(edit, ops.constant(value), node))
            yield [edit]

    improve(editor, context, places)
