"""Prepare the model again, with real layers in place of its Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("complex-spectrum")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    from graphlint.forms.spectra import as_real_layers

    editor.propose(Proposal(Choices(workarounds=(as_real_layers,))))
