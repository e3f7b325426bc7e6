"""Give all prepared modules one tensor for each buffer that they share in the source."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("unshared-calibration")
def fix(editor: Editor, faults: Sequence[Fault[str]], context: Context) -> None:
    editor.propose(Proposal(Choices(shared_in_calibration=tuple(fault.plan for fault in faults))))
