"""Put in the matrices that the rule has planned."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("resize-factor-ignored", phase=Phase.VALUES, safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault[Callable[[], Editor]]], context: Context) -> None:
    for fault in faults:
        editor.merge(fault.plan())
