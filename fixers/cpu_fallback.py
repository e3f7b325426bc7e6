"""Carry out the rewrites that the rule has chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("cpu-fallback", phase=Phase.SIMPLIFY, safety="safe where the results stay bit-identical")
def fix(editor: Editor, faults: Sequence[Fault[Callable[[], Editor]]], context: Context) -> None:
    for fault in faults:
        editor.merge(fault.plan())
