"""What a cost fix may and may not do to Vela's figures."""

from __future__ import annotations

from ..settings import Settings
from ..vela.oracle import Price

MAX_SRAM_RISE = 0.05


def objection(
    new: Price | None, old: Price | None, stock: Price | None, settings: Settings
) -> str | None:
    """Why `new` may not take the place of `old`. Memory is held against `stock`, the unfixed graph."""
    if new is None or old is None:
        return "Vela cannot compile the result" if old else "Vela cannot compile the graph"
    if new.cpu_operators > old.cpu_operators:
        return "an operator would move to the CPU"
    if (new.inputs, new.outputs) != (old.inputs, old.outputs):
        return "Vela would change the delegate's inputs or outputs"
    if new.estimate.cycles >= old.estimate.cycles:
        return "Vela estimates no fewer cycles"
    base = (stock or old).estimate
    sram_limit = base.sram * (1 + MAX_SRAM_RISE)
    if settings.scratch_budget is not None:
        sram_limit = min(sram_limit, max(settings.scratch_budget, base.sram))
    if new.estimate.sram > max(sram_limit, old.estimate.sram):
        return f"peak SRAM would rise to {new.estimate.sram:,} bytes"
    flash_limit = max(settings.flash_budget or new.estimate.flash, old.estimate.flash)
    return (
        f"flash would rise to {new.estimate.flash:,} bytes"
        if new.estimate.flash > flash_limit
        else None
    )
