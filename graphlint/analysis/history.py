"""The graph after each pass, and the first pass after which a fault is there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.mirror import Mirror, Ref

#: Each pass's name, and the graph after it.
Steps = Sequence[tuple[str, Mirror]]


class Onset(NamedTuple):
    pass_name: str
    before: Mirror
    after: Mirror


def onset(start: Mirror, steps: Steps, holds: Callable[[Mirror], bool]) -> Onset | None:
    """The pass since which a fault has held. Later passes undo some earlier ones."""
    if holds(start):
        return None
    graphs = [start, *(with_signature(graph, start) for _, graph in steps)]
    first = next((i for i in range(len(steps), 0, -1) if holds(graphs[i])), None)
    if first is None:
        return None
    while first > 1 and holds(graphs[first - 1]):
        first -= 1
    return Onset(steps[first - 1][0], graphs[first - 1], graphs[first])


def with_signature(snapshot: Mirror, start: Mirror) -> Mirror:
    """A pass over a bare graph has no signature: the program's is carried along by position."""
    if any(spec.role != "user" for spec in snapshot.input_specs + snapshot.output_specs):
        return snapshot
    inputs = [node for node in snapshot.nodes if node.op == "input"]
    named = [spec for spec in start.input_specs if spec.name]
    if len(inputs) == len(named):
        input_specs = [replace(spec, name=node.name) for spec, node in zip(named, inputs)]
    else:
        # Passes add and drop constants, never the user's inputs.
        made_up = replace(snapshot.input_specs[0], role="constant") if inputs else None
        input_specs = [
            start.spec_of.get(n.name) or replace(made_up, name=n.name) for n in inputs if made_up
        ]
    output_specs = snapshot.output_specs
    if len(snapshot.outputs) == len(start.outputs):
        names = [value.name if isinstance(value, Ref) else None for value in snapshot.outputs]
        output_specs = tuple(
            replace(spec, name=name) for spec, name in zip(start.output_specs, names)
        )
    return replace(snapshot, input_specs=tuple(input_specs), output_specs=output_specs)
