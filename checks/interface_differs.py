"""The second file of `graphlint diff` has other inputs, outputs or methods than the first.

Firmware binds inputs and outputs by position, and copies their bytes. So a change of number, order,
type, shape or layout needs a change there too. New names and new scales are no change: a scale
follows the calibration, and the file and its header give it.

`--same-interface` makes this an error. Against a baseline, `baseline-regression` reports it.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.figures import interface_changes
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import Interfaces


@rule("interface-differs", (), events=[Event.PAIRED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    sides = context.ask(Interfaces)
    if sides and (changes := list(interface_changes(sides.old, sides.new))):
        yield Fault(changes[0], notes={"also": "\n".join(changes[1:])} if changes[1:] else {})
