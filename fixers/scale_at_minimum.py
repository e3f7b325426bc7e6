"""Quantize again, and let the observers choose finer scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rules.accuracy import quantize_again, requantizer


@fixer("scale-at-minimum")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    quantize_again(editor, context, replace(requantizer(context).recipe, finer_minimum=True))
