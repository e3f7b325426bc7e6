"""The program needs more memory than its budget.

`arena-budget` limits the memory that ExecuTorch plans for tensors, `scratch-budget` the working
memory of the largest Ethos-U delegate, and `flash-budget` the size of the `.pte`. The rule is
silent until one is set.

Integer inputs and outputs shrink the arena. Vela's `--optimise Size` shrinks the scratch memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule


@rule("memory-budget", ("runtime",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    settings, plan = context.settings, graph.plan
    assert plan
    scratch = max(
        (delegate.blob.scratch for delegate in plan.delegates if delegate.blob), default=0
    )
    needs = (
        ("the planned arena", plan.arena, settings.arena_budget),
        ("the NPU's scratch memory", scratch, settings.scratch_budget),
        ("the file in flash", plan.file_size, settings.flash_budget),
    )
    for what, needed, budget in needs:
        if budget is not None and needed > budget:
            yield Fault(f"{what} takes {needed:,} bytes, and the budget is {budget:,}", [], "error")
