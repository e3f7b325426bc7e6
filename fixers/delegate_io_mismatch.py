"""Return copies of the outputs that the graph also reads, so that Vela cannot merge them away."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.tosa import ops


@fixer("delegate-io-mismatch")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for slot, _, node in editor.mirror.slots:
        if editor.mirror.users(node):
            editor.set_output(slot, ops.solid_copy(editor, node))
