"""Plan memory again, with all methods' state in one arena."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Declined, Editor, Fault, fixer
from graphlint.rules.services import Methods


@fixer("unshared-state")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    if context.lowering and not ((methods := context.ask(Methods)) and methods.can_share):
        raise Declined("the memory planning that is configured cannot share state")
    editor.propose(Proposal(Choices(planner=(("share_mutable_buffers", True),))))
