"""Switch the operators to evaluation mode."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("training-mode", safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for node in (fault.nodes[0] for fault in faults):
        off = {flag: False for flag in ("train", "training") if flag in node.args}
        editor.replace(node, editor.copy(node, None, None, **off))
