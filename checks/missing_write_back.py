"""A buffer is assigned from another buffer, and the runtime gets it wrong.

ExecuTorch takes such a value for an update that has already happened in place, and writes
nothing. Where the value is a view of another buffer it does write, but perhaps after that buffer
has changed. Delay lines and swaps then keep stale contents, with no error.

    self.z2.copy_(self.z1)    # self.z2.copy_(self.z1.clone())

The fix clones the source.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.aliasing import storage
from graphlint.analysis.state import in_place_writes, mutated
from graphlint.mirror import Mirror, Node
from graphlint.rules import Context, Fault, rule

_FIX = "clone the source"
_WHY = {"why": "the runtime leaves the state stale, and raises nothing"}


@rule("missing-write-back", ("export", "edge"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    yield from _in_place(graph)
    yield from _functional(graph)


def _in_place(graph: Mirror) -> Iterator[Fault]:
    updates = in_place_writes(graph)
    writes = {write for writes in updates.values() for write in writes}
    for target, (*_, write) in updates.items():
        if write.op != "copy_" or len(write.inputs) != 2:
            continue
        source = graph[write.inputs[1]]
        if not source.type == graph.operand(write).type == graph.by_target[target].type:
            continue
        # A buffer that was just assigned holds whatever it was assigned from.
        while source.op == "copy_" and source in writes and len(source.inputs) == 2:
            source = graph[source.inputs[1]]
        owner = graph[storage(graph)[source.name]]
        changes = updates.get(_name(graph, owner), []) if owner.op == "input" else []
        is_fresh = any(graph.position[c.name] <= graph.position[source.name] for c in changes)
        if not is_fresh and _is_unsafe(graph, target, source, owner):
            yield Fault(_message(graph, target, owner), [write], "error", _WHY, _FIX, plan=write)


def _functional(graph: Mirror) -> Iterator[Fault]:
    for slot, spec, value in graph.slots:
        owner = value
        while owner.op == "reshape" or (owner.op == "identity" and "clone" not in owner.target):
            owner = graph.operand(owner)
        if spec.is_mutation and _is_unsafe(graph, spec.target or "", value, owner):
            yield Fault(
                _message(graph, spec.target or "", owner), [value], "error", _WHY, _FIX, plan=slot
            )
        elif not spec.is_mutation and graph.dialect == "edge" and owner in mutated(graph).values():
            message = f"output {slot} should be the old value of {_name(graph, owner)}, and is the new one"
            yield Fault(message, [value], "error", fix=_FIX, plan=slot)


def _is_unsafe(graph: Mirror, target: str, value: Node, owner: Node) -> bool:
    destination = graph.by_target.get(target)
    if owner.op != "input" or destination is None or owner is destination:
        return False
    if value is owner and graph.spec_of[owner.name].role == graph.spec_of[destination.name].role:
        return True
    # Write-backs run in the order of the inputs.
    overwritten_first = graph.position[owner.name] < graph.position[destination.name]
    is_view = value is owner or value.op in ("reshape", "identity")
    return is_view and overwritten_first and owner in mutated(graph).values()


def _name(graph: Mirror, node: Node) -> str:
    return graph.spec_of[node.name].target or node.name


def _message(graph: Mirror, target: str, owner: Node) -> str:
    return f"{target} does not get the value of {_name(graph, owner)} that is assigned to it"
