"""Quantize again, with the smallest mask value that keeps the float model's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint.analysis.roundings import (
    masked_scores,
)
from graphlint.plugin import Context, Declined, Editor, Fault, fixer
from graphlint.rules.accuracy import quantize_again, requantizer

_DEPTHS = 16.0, 24.0, 32.0, 48.0, 64.0
_SAME_DB = 50


@fixer("mask-dominates-scale")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    model = requantizer(context)
    maskings = model.recipe.maskings | {
        masking.name for masking, *_ in masked_scores(editor.mirror)
    }
    for depth in _DEPTHS:
        recipe = replace(model.recipe, maskings=maskings, mask_depth=depth)
        if model.in_float(recipe).sqnr > _SAME_DB:
            quantize_again(editor, context, recipe)
            return
    raise Declined("no smaller mask value keeps the float model's results")
