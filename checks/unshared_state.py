"""Two methods use one buffer, and each gets a copy of its own in the `.pte`.

ExecuTorch plans memory method by method. A `reset` method then clears a buffer that `forward` never
sees, with no error. It is an error where the buffer is one tensor in the source, and a warning
where only its name is the same. Then the fix is an unsafe one.

The fix plans memory with `MemoryPlanningPass(share_mutable_buffers=True)`. The firmware must then
give every method the same second arena, as `Module` does with shared memory arenas.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_any_layer, in_place_writes, mutated_buffers
from graphlint.analysis.verifier import is_sound
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import Methods

_HELP = {
    "help": "ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True))"
}


@rule("unshared-state", ("export", "edge"), events=[Event.EMITTING])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    program = context.ask(Methods)
    if not program or program.share_state:
        return
    # An ETRecord holds one method at several stages.
    methods = [m for m in program.graphs if m.stage == graph.stage and is_sound(m)]
    updates = {spec.target: [node] for _, spec, node in graph.slots} | in_place_writes(graph)
    written = {target for method in methods for target in mutated_buffers(method)}
    users = {t: [m for m in methods if t in m.by_target and _uses(m, t)] for t in written}
    # The planner shares by name, and all or nothing.
    can_share = all(
        t in program.shared for t in written if sum(t in m.by_target for m in methods) > 1
    )
    for target, buffer in mutated_buffers(graph).items():
        first_writer = next(
            (m.name for m in users.get(target, ()) if target in mutated_buffers(m)), None
        )
        if graph.name == first_writer and len(users[target]) > 1:
            names = " and ".join(method.name for method in users[target])
            yield Fault(
                f"{names} each get their own copy of {target}",
                updates.get(target, [buffer]),
                "error" if target in program.shared else "warning",
                _HELP,
                fix="keep one copy in an arena that all methods share; the firmware must pass them the same one",
                unsafe=not can_share,
                kind=in_any_layer(target),
            )


def _uses(method: Mirror, target: str) -> bool:
    return target in mutated_buffers(method) or bool(method.users(method.by_target[target]))
