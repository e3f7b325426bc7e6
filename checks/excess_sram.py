"""A delegate takes more SRAM than it needs.

Vela spends SRAM freely, even for very few cycles, and attention holds all its scores at once.

With no budget set, the fix takes the least SRAM that costs at most 2% of the cycles, with the same
bits. `--optimize cycles` gives up no cycles, and `--optimize sram` any number. The search compiles
the delegate several times, so without `--fix` it runs only where `optimize` is set.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule


@rule("excess-sram", ("tosa",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Mirror]]:
    from graphlint.rules.peaks import at_the_peak, describe_peak
    from graphlint.search.memory import MIN_SAVED_BYTES, outcome, smallest

    settings = context.settings
    has_budget = settings.scratch_budget is not None or settings.sram_budget is not None
    is_wanted = settings.optimize == "sram" or (
        not has_budget and (settings.fix or settings.optimize)
    )
    if not is_wanted or not context.oracle or (graph.edit and graph.edit.vela_options is not None):
        return
    price = context.oracle.try_price(graph)
    if not price or price.estimate.sram < 4 * MIN_SAVED_BYTES:
        return
    # A dedicated cache is there to be filled.
    if (price.scratch_in_sram or settings.optimize == "sram") and (
        point := smallest(graph, context)
    ):
        yield Fault(
            f"the delegate takes {price.sram:,} bytes of SRAM where {point.price.sram:,} would be enough",
            at_the_peak(graph, price)[:1],
            notes={"peak": describe_peak(graph, price), "gives": outcome(point, price)},
            fix=", and ".join(point.steps),
            plan=point.mirror,
        )
