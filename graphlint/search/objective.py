"""What a fix may and may not do to Vela's figures."""

from __future__ import annotations

from dataclasses import astuple

from ..analysis.surroundings import Surroundings
from ..rules import Context
from ..vela.price import Price

MAX_SRAM_RISE = 0.05


def objection(
    new: Price | None, old: Price | None, stock: Price | None, context: Context
) -> str | None:
    """Why `new` may not take the place of `old`. Memory is held against `stock`, the unfixed graph."""
    if new is None or old is None:
        return "Vela cannot compile the result" if old else "Vela cannot compile the graph"
    if reason := harm(new, old, context):
        return reason
    if new.estimate.cycles >= old.estimate.cycles:
        return "Vela estimates no fewer cycles"
    # A cache is there to be filled, and a budget or `optimize` says what the user can spare.
    is_spare = context.settings.sram_budget is not None or context.settings.optimize == "cycles"
    most = max((stock or old).sram * (1 + MAX_SRAM_RISE), old.sram)
    if new.scratch_in_sram and not is_spare and new.sram > most:
        return f"the NPU's SRAM would grow from {old.sram:,} to {new.sram:,} bytes; `--optimize cycles` allows that"
    before = needs(old, context) | needs(stock or old, context)
    for what, (needed, budget) in needs(new, context).items():
        if needed > max(budget, before[what][0], needs(old, context)[what][0]):
            return f"{what} would rise to {needed:,} bytes, and the budget is {budget:,}"
    return None


def harm(new: Price, old: Price, context: Context) -> str | None:
    """What no gain in cycles or SRAM makes up for."""
    if new.cpu_operators > old.cpu_operators:
        return "an operator would move to the CPU"
    if (new.inputs, new.outputs) != (old.inputs, old.outputs):
        return "Vela would change the delegate's inputs or outputs"
    budget, around = context.settings.flash_budget, _surroundings(context)
    # The other delegates' sizes are not all known yet, so one of several may not grow.
    room = 0 if around.delegates > 1 else (budget or 0) - around.flash
    if budget is not None and new.estimate.flash > max(old.estimate.flash, room):
        return f"flash would rise to {new.estimate.flash:,} bytes for this delegate alone"
    return None


def needs(price: Price, context: Context, arena: int | None = None) -> dict[str, tuple[int, int]]:
    """For each working memory that has a budget, what a delegate needs and what it may have."""
    settings = context.settings
    arena = _surroundings(context).arena if arena is None else arena
    all_needs = {
        "the NPU's scratch memory": (price.layout.scratch, settings.scratch_budget),
        "the data in SRAM": (price.sram + arena * price.scratch_in_sram, settings.sram_budget),
    }
    return {what: (n, budget) for what, (n, budget) in all_needs.items() if budget is not None}


def second_opinion(new: Price | None, old: Price | None) -> str | None:
    """Vela prices some streams far apart that do the same. A true gain lowers some count."""
    if not new or not old or not new.counts or not old.counts:
        return None
    if any(after < before for after, before in zip(astuple(new.counts), astuple(old.counts))):
        return None
    return (
        "Vela estimates a gain, but the command stream has no fewer operations, MACs or bytes moved"
    )


def _surroundings(context: Context) -> Surroundings:
    return context.ask(Surroundings) or Surroundings()
