"""Give the buffers their earlier contents back."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("calibration-state")
def fix(editor: Editor, faults: Sequence[Fault[tuple[str, bytes]]], context: Context) -> None:
    for fault in faults:
        editor.restore(*fault.plan)
