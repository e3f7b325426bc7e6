"""Quantize again, with the smallest mask value that keeps the float model's results."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("mask-dominates-scale")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.quantize_again(softer_masks=True)
