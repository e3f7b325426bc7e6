"""The model has become slower or larger than the baseline allows.

A baseline that was written with a target holds Vela's estimates of cycles and SRAM.
`cycles-margin` and `sram-margin` say how far they may rise, and are 2% by default.

If the change is worth its cost, accept it with `--update-baseline`.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.ir.mirror import Mirror
from graphlint.rules import Context, Fault, rule


@rule("baseline-regression", ())
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    """The baseline reports this itself. The entry gives it a name to explain, select and ignore."""
    yield from ()
