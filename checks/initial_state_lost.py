"""The `.pte` does not store the values that a mutable buffer starts with.

ExecuTorch plans memory for a mutated buffer and drops its contents, so the first call sees
whatever that memory holds. That goes for zeros too: the runtime does not clear the memory, and on a
board it often lies outside `.bss`.

When the `.pte` is about to be written without the values, it is an error. In a `.pte` it is a warning,
since the firmware may clear its arena. In a saved program it is a warning for values other than zero,
since the lowering script may take care of it.

Pass `InitializedMutableBufferPass` in `ExecutorchBackendConfig(passes=...)`, or lower with
`--fix`, which marks the buffer in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import (
    holds_only_zeros,
    in_any_layer,
    in_place_writes,
    mutated_buffers,
)
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.failures import Mismatch


@rule(
    "initial-state-lost",
    ("export", "edge", "runtime"),
    events=[Event.EMITTING],
    explains=(Mismatch,),
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node]]:
    emitting = context.event is Event.EMITTING
    if context.lowering and not emitting:
        return
    if graph.plan:
        yield from _in_file(graph)
        return
    updates = {spec.target: node for _, spec, node in graph.slots}
    for target, buffer in mutated_buffers(graph).items():
        if buffer.marks.keeps_initial:
            continue
        writes = in_place_writes(graph).get(target, [])
        readers = [
            user
            for user in graph.users(buffer)
            if user.op != "copy_" or user.inputs[0] != buffer.name
        ]
        is_zero = holds_only_zeros(buffer)
        if not (readers or buffer.name in graph.returned) or not (emitting or is_zero is False):
            continue
        yield Fault(
            f"{target} starts at zero, but on a device it starts with whatever the RAM holds"
            if is_zero
            else f"the .pte will not store the initial values of {target}",
            [*writes[:1], *filter(None, [updates.get(target)]), buffer],
            "error" if emitting else "warning",
            {} if emitting else {"help": "lower with --fix, or with InitializedMutableBufferPass"},
            fix="store the initial values in the .pte" if emitting else None,
            plan=buffer,
            kind=in_any_layer(target),
        )


def _in_file(graph: Mirror) -> Iterator[Fault[Node]]:
    """State is what nothing has written when it is read, and is then written in place."""
    blank = (node for node in graph.nodes if node.op == "stored" and not node.marks.keeps_initial)
    for node in blank if graph.dialect == "runtime" else ():
        writes = [u for u in graph.users(node) if u.op.endswith("_") and u.inputs[0] == node.name]
        if writes and any(user.op != "copy_" or user not in writes for user in graph.users(node)):
            yield Fault(
                f"{node.marks.name or f'the state {node.type}'} starts with whatever the RAM holds",
                [writes[0], node],
                notes={"help": "lower with --fix, or have the firmware clear the planned memory"},
                kind=node.name,
            )
