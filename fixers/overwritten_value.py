"""Plan memory again, with each branch and loop body after the ones before it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("overwritten-value")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    editor.propose(Proposal(Choices(place_branch=_after_the_others)))


def _after_the_others(earlier: Sequence[Sequence[int]]) -> list[int]:
    """In each arena, a branch starts where the earlier ones end. ExecuTorch starts them all at 0."""
    return [sum(sizes) for sizes in zip_longest(*earlier, fillvalue=0)]
