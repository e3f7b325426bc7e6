"""Quantize again, and let the observers choose finer scales."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("scale-at-minimum")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.quantize_again(finer_minimum=True)
