"""Quantize again, in the cheapest way that reaches the goal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint.plugin import Context, Declined, Editor, Fault, Phase, fixer
from graphlint.rules.accuracy import MARGIN_DB, Goal, propose, requantizer


@fixer("accuracy-loss", phase=Phase.OPERATORS, safety="unsafe, or asked for by a goal")
def fix(editor: Editor, faults: Sequence[Fault[Goal]], context: Context) -> None:
    from graphlint.search.quantizations import cheapest

    model, goal = requantizer(context), faults[0].plan
    recipe, quality = cheapest(model, goal)
    is_met = goal.is_met_by(quality) and goal.is_met_by(model.judged(recipe).quality)
    if not is_met and quality.sqnr < model.judged(model.recipe).sqnr + MARGIN_DB:
        raise Declined(f"{goal} is out of reach: the best that was found gives {quality}")
    propose(editor, context, replace(recipe, is_best_found=not is_met))
