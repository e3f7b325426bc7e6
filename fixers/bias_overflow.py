"""Quantize again: graphlint's own quantizations always leave room for every bias."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rules.accuracy import quantize_again, requantizer


@fixer("bias-overflow")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    quantize_again(editor, context, requantizer(context).recipe)
