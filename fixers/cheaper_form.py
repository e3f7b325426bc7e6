"""Offer the forms that no other fixer does."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer, offer
from graphlint.rules.registry import free_forms


@fixer("cheaper-form", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, free_forms())
