"""Pass a broadcast constant through an operation, whose result then lies in SRAM."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from graphlint.analysis.state import constants
from graphlint.ir.mirror import Mirror, Node
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer
from graphlint.search.descent import attempts, improve
from graphlint.tosa import ops


@fixer("costly-broadcast", order=76)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    def places(mirror: Mirror) -> Iterator[Iterable[Editor]]:
        replaced = mirror.facts.get("replaced", {})
        for name in (replaced.get(node.name, node.name) for fault in faults for node in fault.plan):
            yield attempts(
                partial(_staged, mirror), [mirror[name]] if name in mirror.by_name else []
            )

    improve(editor, context, places)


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
