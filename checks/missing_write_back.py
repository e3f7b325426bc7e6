"""A buffer is assigned from another buffer, and the runtime gets it wrong.

ExecuTorch takes such a value for an update that has already happened in place, and writes
nothing. Delay lines and swaps then keep stale contents, with no error.

    self.z2.copy_(self.z1)    # self.z2.copy_(self.z1.clone())

The fix clones the source.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_place_writes, mutated
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_FIX = "clone the tensor that is assigned"
_WHY = {"why": "the runtime keeps the buffer's old value, with no error"}


@rule("missing-write-back", ("export", "edge"), events=[Event.EMITTING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node | int]]:
    yield from _in_place(graph)
    yield from _functional(graph)


def _in_place(graph: Mirror) -> Iterator[Fault[Node | int]]:
    updates = in_place_writes(graph)
    writes = {write for writes in updates.values() for write in writes}
    for target, (*_, write) in updates.items():
        if write.op != "copy_" or len(write.inputs) != 2:
            continue
        source = graph[write.inputs[1]]
        if not source.type == graph.operand(write).type == graph.by_target[target].type:
            continue
        owner = _origin(graph, source, writes)
        changes = updates.get(_name(graph, owner), []) if owner.op == "input" else []
        is_fresh = any(graph.position[c.name] <= graph.position[write.name] for c in changes)
        is_fresh = is_fresh and source not in writes
        if not is_fresh and _is_unsafe(graph, target, owner):
            yield Fault(_message(graph, target, owner), [write], "error", _WHY, _FIX, plan=write)


def _origin(graph: Mirror, value: Node, writes: set[Node]) -> Node:
    """What is left of a value once the lowering has dropped the steps that change nothing."""
    while value.inputs and graph.operand(value).type == value.type:
        if value.op == "copy_" and value in writes and len(value.inputs) == 2:
            value = graph[value.inputs[1]]
        elif value.op in ("slice", "to", "_to_copy") or "contiguous" in value.target:
            value = graph.operand(value)
        else:
            break
    return value


def _functional(graph: Mirror) -> Iterator[Fault[Node | int]]:
    for slot, spec, value in graph.slots:
        owner = _origin(graph, value, set()) if graph.dialect == "aten" else value
        if spec.is_mutation and _is_unsafe(graph, spec.target or "", owner):
            message = _message(graph, spec.target or "", owner)
            yield Fault(message, [value], "error", _WHY, _FIX, plan=slot)


def _is_unsafe(graph: Mirror, target: str, source: Node) -> bool:
    destination = graph.by_target.get(target)
    if source.op != "input" or destination is None or source is destination:
        return False
    if graph.spec_of[source.name].role == graph.spec_of[destination.name].role:
        return True
    # Write-backs run in the order of the inputs.
    overwritten_first = graph.position[source.name] < graph.position[destination.name]
    return overwritten_first and source in mutated(graph).values()


def _name(graph: Mirror, node: Node) -> str:
    return graph.spec_of[node.name].target or node.name


def _message(graph: Mirror, target: str, owner: Node) -> str:
    return f"the copy from `{_name(graph, owner)}` to `{target}` is lost in the .pte"
