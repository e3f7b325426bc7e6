"""Lower the delegate again without the pass at fault."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("lost-transpose", phase=Phase.FIRST)
def fix(editor: Editor, faults: Sequence[Fault[str]], context: Context) -> None:
    editor.propose(Proposal(Choices(skipped_passes=(faults[0].plan,)), faults[0].fix))
