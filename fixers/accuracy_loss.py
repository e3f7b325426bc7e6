"""Quantize again: with ranges that clip nothing, and with int16 where it gains most."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from graphlint.analysis.roundings import (
    Rounding,
    operators_around,
    reads_a_table,
)
from graphlint.ir.choices import Recipe
from graphlint.plugin import Context, Declined, Editor, Fault, Mirror, Phase, fixer
from graphlint.rules.accuracy import Accuracy, Requantizer, measured, quantize_again, requantizer

_ROUNDS = 3
#: Real int16 tensors round too, and their neighbours once more.
_MARGIN_DB = 1.0
#: The NPU rounds otherwise than torch, so the `.pte` may measure this much less.
_NOISE_DB = 0.2


@fixer("accuracy-loss", phase=Phase.OPERATORS, safety="unsafe, or asked for by `min-sqnr`")
def fix(editor: Editor, faults: Sequence[Fault[float]], context: Context) -> None:
    model, goal = requantizer(context), faults[0].plan
    study = measured(editor.mirror, context)
    assert study
    aim = goal + _NOISE_DB
    start = study.sqnr
    best = recipe, study = _clipped_or_not(model, model.recipe, study, aim)
    for _ in range(_ROUNDS):
        sites = _fewest(study, goal + _MARGIN_DB, context) if study.sqnr < aim else []
        wide = {node.name for site in sites for node in operators_around(study.mirror, site)}
        if wide <= recipe.wide:
            break
        recipe = replace(recipe, wide=recipe.wide | wide)
        recipe, study = _clipped_or_not(model, recipe, model.quantized(recipe), aim)
        is_better = study.sqnr > best[1].sqnr + _NOISE_DB * (study.sqnr < goal)
        best = (recipe, study) if is_better else best
    if best[1].sqnr < min(goal, start + _MARGIN_DB):
        raise Declined(
            f"{goal:g} dB is out of reach: int16 for {len(recipe.wide)} operators gives {study.quality}"
        )
    quantize_again(editor, context, replace(best[0], is_best_found=best[1].sqnr < goal))


def _clipped_or_not(
    model: Requantizer, recipe: Recipe, study: Accuracy, goal: float
) -> tuple[Recipe, Accuracy]:
    """Other ranges cost no cycles, so they get their turn before more int16 does."""
    other = replace(recipe, unclipped=not recipe.unclipped)
    is_better = study.sqnr < goal and model.quantized(other).sqnr > study.sqnr + _NOISE_DB
    return (other, model.quantized(other)) if is_better else (recipe, study)


def _fewest(study: Accuracy, goal: float, context: Context) -> list[Rounding]:
    """Take the worst tensors until the goal is met without their rounding, then drop the needless."""
    chosen: list[Rounding] = []
    # In int16 an embedding's table would take twice the flash, so its readers come last.
    for tables_too, least in product((False, True), (0.02, 0.002)):
        for site in study.worst_roundings(least):
            if site in chosen or not _can_widen(study.mirror, site, tables_too, context):
                continue
            chosen.append(site)
            if study.with_all_but(chosen) >= goal:
                for dear in sorted(chosen, key=lambda rounding: -rounding.nodes[0].bytes):
                    rest = [other for other in chosen if other is not dear]
                    chosen = rest if study.with_all_but(rest) >= goal else chosen
                return chosen
    return chosen


def _can_widen(graph: Mirror, site: Rounding, tables_too: bool, context: Context) -> bool:
    """Only Ethos-U85 multiplies two int16 tensors as matrices."""
    around = operators_around(graph, site)
    if not tables_too and any(reads_a_table(graph, node) for node in around):
        return False
    has_matmul = any(node.op in ("matmul", "bmm", "mm") for node in around)
    return site.grid.dtype == "int8" and not (
        has_matmul and requantizer(context).family in ("u55", "u65")
    )
