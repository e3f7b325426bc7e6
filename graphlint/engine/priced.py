"""Cost fixes at the `tosa` stage: one transaction, judged by Vela and the reference model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import Declined
from ..ir.mirror import Mirror
from ..rules import Context, Rule
from ..search.objective import objection
from .find import Hit
from .repair import Realize, Repair, apply, can_fix, in_fixing_order


def repair_costs(
    mirror: Mirror, context: Context, rules: Sequence[Rule], hits: Sequence[Hit], realize: Realize,
    progress: Callable[[str], None],
) -> Repair:  # fmt: skip
    """Run each cost fixer once, and keep the longest run of them that proves out."""
    oracle = context.oracle
    assert oracle
    context = replace(context, before=mirror)
    result = Repair(mirror)
    steps: list[tuple[str, Mirror]] = []
    for rule, fixer in in_fixing_order(rules):
        latest = steps[-1][1] if steps else mirror
        own = [
            replace(h, graph=latest) for h in hits if h.rule == rule.name and can_fix(h, context)
        ]
        # The transposes that other fixes add need their spelling too.
        if own or (steps and rule.name == "costly-transpose"):
            progress(f"pricing fixes for {rule.name}")
            try:
                steps.append(
                    (
                        rule.name,
                        apply(fixer, latest, own or [replace(hits[0], graph=latest)], context),
                    )
                )
            except Declined as reason:
                result.refusals[rule.name] = str(reason)
    stock = oracle.try_price(mirror)
    while steps:
        name, edited = steps[-1]
        try:
            if reason_against := objection(
                oracle.try_price(edited), stock, stock, context.settings
            ):
                raise Declined(reason_against)
            progress("proving the fixes on the TOSA reference model")
            result.mirror = realize(mirror, edited, False)
            break
        except Declined as reason:
            result.refusals[name] = str(reason)
            steps.pop()
    return result
