"""Calibration left its own state in the model's buffers.

Calibration runs the model, so a stateful model ends it with the last sample's history. That
becomes the initial state of the quantized program.

Reset the buffers after calibrating. Under `guard(fix=True)` they get back the values that they
had when `prepare_pt2e` was called.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_any_layer, in_place_writes, is_statistic, mutated_buffers
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event


@rule("calibration-state", ("export",), events=[Event.QUANTIZED, Event.COMPARED])
def check(graph: Mirror, context: Context) -> Iterator[Fault[tuple[str, bytes]]]:
    if context.before is None:
        return
    for target, earlier in mutated_buffers(context.before).items():
        later = mutated_buffers(graph).get(target)
        if later is None or not later.read or not earlier.read or later.type != earlier.type:
            continue
        initial = earlier.read()
        if initial is not None and later.read() not in (None, initial) and not is_statistic(target):
            yield Fault(
                f"{target} still holds the values from the last calibration call",
                in_place_writes(graph).get(target, [later]),
                fix="restore its initial values" if context.event is Event.QUANTIZED else None,
                notes={"help": "reset the buffer after calibrating"},
                plan=(target, initial),
                kind=in_any_layer(target),
            )
