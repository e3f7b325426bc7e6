"""A rule raised an exception, so its faults may have gone unseen.

The other rules still ran, and `check` exits with 2. Report it to the rule's authors, and turn that
rule off with `--ignore` meanwhile.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.ir.mirror import Mirror
from graphlint.rules import Context, Fault, rule


@rule("rule-crash", ())
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    """The engine reports this itself. The entry gives it a name to explain, select and ignore."""
    yield from ()
