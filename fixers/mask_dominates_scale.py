"""Quantize again, with the smallest mask value that keeps the float model's results."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rules.accuracy import quantize_again, requantizer, with_soft_masks


@fixer("mask-dominates-scale")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    model = requantizer(context)
    quantize_again(editor, context, with_soft_masks(model, model.recipe, editor.mirror))
