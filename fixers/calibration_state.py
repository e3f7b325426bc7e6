"""Give the buffers their earlier contents back."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("calibration-state", order=26)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.facts["restore"] = dict(fault.plan for fault in faults)
    for target, data in editor.facts["restore"].items():
        editor.update(editor.mirror.by_target[target], read=lambda data=data: data)
