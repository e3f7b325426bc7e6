"""Two methods use one buffer, and each gets a copy of its own in the `.pte`.

ExecuTorch plans memory method by method. A `reset` method then clears a buffer that `forward` never
sees, with no error.

Share the state with `MemoryPlanningPass(share_mutable_buffers=True)` in `ExecutorchBackendConfig`,
and load the program with shared memory arenas.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_place_writes, mutated_buffers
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
    for target, buffer in mutated_buffers(graph).items():
        users = [m for m in methods if target in m.by_target and _uses(m, target)]
        first_writer = next((m.name for m in users if target in mutated_buffers(m)), None)
        if len(users) > 1 and graph.name == first_writer:
            message = f"{' and '.join(m.name for m in users)} each get their own copy of {target}"
            yield Fault(message, updates.get(target, [buffer]), notes=_HELP, kind=target)


def _uses(method: Mirror, target: str) -> bool:
    return target in mutated_buffers(method) or bool(method.users(method.by_target[target]))
