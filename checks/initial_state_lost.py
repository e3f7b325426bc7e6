"""A mutable buffer starts with values that the `.pte` does not store.

ExecuTorch plans memory for a mutated buffer and drops its contents, so the first call sees
whatever that memory holds. In a saved program this is a warning, since the lowering script may
take care of it. When the `.pte` is about to be written without the values, it is an error.

Pass `InitializedMutableBufferPass` in `ExecutorchBackendConfig(passes=...)`, or lower with
`--fix`, which marks the buffer in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import holds_only_zeros, in_place_writes, mutated_buffers
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event


@rule("initial-state-lost", ("export", "edge"), events=[Event.EMITTING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node]]:
    emitting = context.event is Event.EMITTING
    if context.lowering and not emitting:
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
        if not (readers or buffer.name in graph.returned) or holds_only_zeros(buffer) is not False:
            continue
        yield Fault(
            f"{target} starts with values that the .pte will not hold",
            [*writes[:1], *filter(None, [updates.get(target)]), buffer],
            "error" if emitting else "warning",
            {} if emitting else {"help": "lower with --fix, or with InitializedMutableBufferPass"},
            fix="store the initial values in the .pte" if emitting else None,
            plan=buffer,
            kind=target,
        )
