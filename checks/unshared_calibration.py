"""Two methods share a buffer, and each is calibrated on a copy of its own.

`prepare_pt2e` copies a module's buffers. A `decode` method then never sees the rows that `prefill`
wrote, and its scales come out too small for them.

The fix gives the prepared modules one tensor, and that tensor one scale, as `graphlint lower` does.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_any_layer, in_place_writes
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import SeparateCopies


@rule("unshared-calibration", (), events=[Event.CALIBRATING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[str]]:
    copies = context.ask(SeparateCopies)
    for target in copies.targets if copies else ():
        yield Fault(
            f"this method is calibrated without what the other methods write to {target}",
            in_place_writes(graph).get(target) or [graph.by_target[target]],
            notes={"help": "give the prepared modules the same tensor before you calibrate"},
            fix="calibrate all methods on one buffer",
            plan=target,
            kind=in_any_layer(target),
        )
