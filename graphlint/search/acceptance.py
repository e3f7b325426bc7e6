"""Whether the cost fixes of a whole delegate are kept. Vela prices the delegate, and not a window of it."""

from __future__ import annotations

from ..ir.mirror import Mirror
from ..rules import Context
from .descent import objection_to, prices_of
from .objective import MAX_SRAM_RISE, harm, second_opinion

#: What less SRAM may cost.
_SPARE_CYCLES = 0.02


def objection_to_fix(edited: Mirror, latest: Mirror, stock: Mirror, context: Context) -> str | None:
    """Earlier fixes that pay only with this one are judged together with it."""
    if reason := objection_to(edited, latest, context):
        return reason
    is_needed = latest is not stock and objection_to(latest, stock, context)
    return second_opinion(*prices_of((edited, stock if is_needed else latest), context))


def holds(fixed: Mirror, stock: Mirror, context: Context) -> bool:
    """Whether what was decided on guessed prices is a gain by the exact ones."""
    new, old = prices_of((fixed, stock), context)
    if fixed is stock or not new or not old:
        return fixed is stock
    is_faster, is_smaller = new.estimate.cycles < old.estimate.cycles, new.sram < old.sram
    is_near = new.estimate.cycles <= old.estimate.cycles * (1 + _SPARE_CYCLES)
    fits = new.sram <= old.sram * (1 + MAX_SRAM_RISE) or not new.scratch_in_sram
    return not harm(new, old, context) and fits and (is_faster or (is_smaller and is_near))
