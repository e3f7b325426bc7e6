"""The program calls a CPU kernel that the runner was not built with.

The method then fails to load on the device. The rule is silent until `kernels` lists the
runner's operators, as in `EXECUTORCH_SELECT_OPS_LIST`.

Add the kernel to the build. `graphlint inspect` lists all that a program needs.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule

#: The runtime always has these.
_BUILT_IN = ("executorch_prim::", "aten::sym_size", "aten::sym_numel", "aten::_local_scalar_dense")


@rule("missing-kernel", ("runtime",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.settings.kernels is None or graph.plan is None:
        return
    linked = set(context.settings.kernels)
    for kernel in graph.plan.kernels:
        if kernel.startswith(_BUILT_IN) or kernel in linked:
            continue
        callers = [node for node in graph.nodes if node.marks.kernel == kernel]
        is_bare = (name := kernel.partition(".")[0]) in linked
        notes = {"help": f"`{name}` selects no kernel: name the overload too"} if is_bare else {}
        yield Fault(f"the runner has no kernel {kernel}", callers, "error", notes, kind=kernel)
