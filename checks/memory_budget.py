"""The program needs more memory than its budget.

| Setting | Limits |
|---|---|
| `sram-budget` | everything that the memory mode puts in SRAM |
| `scratch-budget`, and the compile spec's `max_scratch_size` | the largest delegate's scratch |
| `arena-budget` | the memory that ExecuTorch plans for tensors |
| `flash-budget` | the `.pte`, with its data in `.ptd` files |

The rule is silent until one is set. For the first two, the fix takes the fastest form that fits,
with the same bits: other options for Vela, large tensors computed in parts, and images in bands of rows. It never overrides
an option that you gave. Integer inputs and outputs shrink the arena.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.surroundings import Surroundings
from graphlint.plugin import Context, Fault, Mirror, rule


@rule("memory-budget", ("tosa", "runtime"))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Mirror | None]]:
    settings, plan = context.settings, graph.plan
    if not plan:
        yield from _before_vela(graph, context)
        return
    budgets = settings.arena_budget, settings.scratch_budget, settings.flash_budget
    if all(budget is None for budget in (*budgets, settings.sram_budget)):
        return
    from graphlint.ethosu.footprint import footprint

    memory = footprint(plan)
    for what, needed, budget in (
        ("the planned arena", memory.arena, settings.arena_budget),
        ("the NPU's scratch memory", memory.scratch, settings.scratch_budget),
        ("the data in SRAM", memory.sram, settings.sram_budget),
        ("the file in flash", memory.file, settings.flash_budget),
    ):
        if budget is not None and needed > budget:
            parts = (
                f"arena {memory.arena:,}, scratch {memory.scratch:,}, weights {memory.weights:,}"
            )
            notes = {"bytes": parts, "help": "`graphlint inspect` and `estimate` show what takes the space"}  # fmt: skip
            yield Fault(_message(what, needed, budget), [], "error", notes, topic=what)


def _before_vela(graph: Mirror, context: Context) -> Iterator[Fault[Mirror | None]]:
    if context.settings.scratch_budget is None and context.settings.sram_budget is None:
        return
    if not (price := context.oracle.try_price(graph) if context.oracle else None):
        return
    from graphlint.rules.peaks import at_the_peak, describe_peak
    from graphlint.search.memory import outcome, within_budget
    from graphlint.search.objective import needs

    over = {what: pair for what, pair in needs(price, context).items() if pair[0] > pair[1]}
    if not over:
        return
    point, closest = within_budget(graph, context)
    # The arena is not planned yet, but it will hold at least the delegate's inputs and outputs.
    least_arena = min(
        sum(price.inputs) + sum(price.outputs), (context.ask(Surroundings) or Surroundings()).arena
    )
    certain = [what for what, (n, most) in needs(price, context, least_arena).items() if n > most]
    what = (certain or list(over))[0]
    notes = {"peak": describe_peak(graph, price)}
    if point:
        notes["gives"] = outcome(point, price)
    else:
        notes["smallest found"] = f"{needs(closest, context)[what][0]:,} bytes"
    yield Fault(
        _message(what, *over[what]), at_the_peak(graph, price)[:1], "error", notes,
        fix=", and ".join(point.steps) if point else None, plan=point.mirror if point else None,
        topic=what, only_if_fixed=not certain,
    )  # fmt: skip


def _message(what: str, needed: int, budget: int) -> str:
    return f"{what} takes {needed:,} bytes, and the budget is {budget:,}"
