"""Prepare the model again, with linear layers in place of its products with constants."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("constant-matmul")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    from graphlint.forms.linears import as_linear_layers

    editor.propose(Proposal(Choices(workarounds=(as_linear_layers,))))
