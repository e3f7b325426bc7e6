"""Give the operator its earlier arguments back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("mode-switch-resets")
def fix(editor: Editor, faults: Sequence[Fault[dict[str, Any]]], context: Context) -> None:
    for fault in faults:
        editor.replace(fault.nodes[0], editor.copy(fault.nodes[0], **fault.plan))
