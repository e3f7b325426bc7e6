"""Have the prepared modules hold the same tensors."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("unshared-calibration")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.share_state()
