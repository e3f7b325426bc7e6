"""A rule raised an exception or broke its contract, so its faults may have gone unseen.

The other rules still ran, and `check` exits with 2. Report it to the rule's authors, and turn that
rule off with `--ignore` meanwhile.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.failures import BrokenRule


@rule("rule-crash", (), explains=(BrokenRule,))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if isinstance(broken := context.failure, BrokenRule):
        owner = f"plugin {broken.plugin}: " if broken.plugin else ""
        advice = f"the other rules still ran; `--ignore {broken.rule}` turns this one off"
        yield Fault(f"{owner}rule {broken.rule} {broken.problem}", notes={"help": advice})
