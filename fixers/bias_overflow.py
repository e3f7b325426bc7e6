"""Quantize again, with room for every bias."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("bias-overflow")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.quantize_again(fits_biases=True)
