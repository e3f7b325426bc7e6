"""The model has become slower or larger than the baseline allows.

A baseline that was written with a target holds Vela's estimates of cycles and SRAM.
`cycles-margin` and `sram-margin` say how far they may rise, and are 2% by default.

If the change is worth its cost, accept it with `--update-baseline`.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import Figures


@rule("baseline-regression", (), events=[Event.MEASURED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not (figures := context.ask(Figures)):
        return
    measures = (
        ("cycles", "cycles", figures.estimate.cycles, context.settings.cycles_margin),
        ("sram", "bytes of SRAM", figures.estimate.sram, context.settings.sram_margin),
    )
    for name, what, now, margin in measures:
        if (known := figures.accepted.get(name)) and now > known * (1 + margin):
            message = f"Vela estimates {now:,} {what}, {now / known - 1:.1%} above the baseline's {known:,}"
            yield Fault(message, severity="error", operator=name)
