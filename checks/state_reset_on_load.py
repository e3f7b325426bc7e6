"""Loading a method writes the first contents over state that other methods share.

The runtime copies a buffer's stored values whenever it loads a method that has them. ExecuTorch's
`Module` loads each method on its first use, so the first `decode` wipes what `prefill` has just written.

The fix stores the values once, and has the first call of any method write them. Each method then
begins with a few instructions that need no kernel, and the shared arena grows by 16 bytes for each.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_place_writes, mutated_buffers
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.failures import Mismatch
from graphlint.rules.services import Methods


@rule("state-reset-on-load", ("edge", "runtime"), events=[Event.STORING], explains=(Mismatch,))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if graph.plan and not context.lowering:
        nodes = [graph[name] for name in graph.plan.reset_by_loading]
        names = [node.marks.name or "shared state" for node in nodes]
        notes = {"help": "lower with --fix, or load all methods before you call any"}
    elif (
        context.event is Event.STORING
        and (program := context.ask(Methods))
        and not (context.choices and context.choices.after_emitting)
    ):
        written = {target for method in program.graphs for target in mutated_buffers(method)}
        shared = (t for t in sorted(written) if sum(t in m.by_target for m in program.graphs) > 1)
        names = [
            t for t in shared if t in graph.by_target and graph.by_target[t].marks.keeps_initial
        ]
        updates = {spec.target: [node] for _, spec, node in graph.slots} | in_place_writes(graph)
        nodes, notes = [updates.get(name, [graph.by_target[name]])[0] for name in names], {}
    else:
        return
    if nodes:
        yield Fault(
            f"loading {graph.name} resets {names[0]}, whatever other methods have written there",
            nodes,
            "error" if context.lowering else "warning",
            notes,
            fix="write the initial values on the first call of any method, and not at load"
            if context.lowering
            else None,
        )
