"""How many calls it takes until the counters in a program's state have wrapped or stopped."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...analysis.state import constants, in_place_writes, mutated_buffers
from ...ir.mirror import Mirror, Node
from ..fx.seeded import MASK
from ..fx.values import constant_value

#: Operators whose result changes course where a counter passes one of their numbers.
_TURNING = frozenset(
    [
        "remainder",
        "fmod",
        "floor_divide",
        "bitwise_and",
        "__and__",
        "eq",
        "ne",
        "ge",
        "gt",
        "le",
        "lt",
        "clamp",
        "clamp_min",
        "clamp_max",
        "clip",
        "minimum",
        "maximum",
        "min",
        "max",
    ]
)


def calls_to_wrap(
    graph: Mirror, first: Mapping[str, Any], now: Mapping[str, Any], calls: int
) -> int:
    """`first` is the state at the start, and `now` after some `calls`."""
    from_inputs, needed = _reached(graph, graph.user_inputs), [0.0]
    updates = {spec.target: [node] for _, spec, node in graph.slots if spec.is_mutation}
    for target, start in first.items():
        buffer = mutated_buffers(graph)[target]
        writes = updates.get(target) or in_place_writes(graph).get(target, [])
        is_steady = from_inputs.isdisjoint(node.name for node in writes)
        if buffer.dtype not in ("int32", "int64") and not (is_steady and start.numel() == 1):
            continue
        step = (
            abs(float(now[target]) - float(start)) / calls
            if is_steady and start.numel() == 1
            else 1
        )
        # After a wrap the step looks small, and a count goes by whole numbers.
        step = (step or 1) if buffer.is_float else max(step, 1)
        origin = float(start) if start.numel() == 1 else 0
        for number in _limits(graph, buffer, from_inputs):
            needed.append(max(abs(number), abs(number - origin)) / step)
    return math.ceil(max(needed))


def _reached(graph: Mirror, roots: list[Node]) -> set[str]:
    names = {node.name for node in roots}
    for node in graph.nodes:
        names |= {node.name} if names.intersection(node.inputs) else set()
    return names


def _limits(graph: Mirror, counter: Node, from_inputs: set[str]) -> Iterator[float]:
    """The numbers that a counter, or what is computed from it, is compared with or divided by."""
    counting = {counter.name}
    for node in graph.nodes:
        is_signal = node.is_float and node.name in from_inputs
        if counting.isdisjoint(node.inputs) or is_signal:
            continue
        counting.add(node.name)
        if node.op in _TURNING or node.op.rstrip("_") in _TURNING:
            stored = (_single(graph, n) for n in graph.operands(node) if n.name in constants(graph))
            numbers = (v for v in (*node.args.values(), *stored) if type(v) in (int, float))
            yield from (number for number in numbers if abs(number) < MASK)


def _single(graph: Mirror, node: Node) -> Any:
    """The value of a constant, if it is one number."""
    is_single = node.shape is not None and node.elements == 1
    return constant_value(graph, node.origin).item() if is_single else None
