"""Take the form that the rule's search has found."""

from __future__ import annotations

from graphlint.plugin import Phase, fixer

from . import memory_budget

fix = fixer("excess-sram", phase=Phase.MEMORY)(memory_budget.fix.fix)
