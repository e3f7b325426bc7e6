"""Cost fixes at the `tosa` stage, which Vela prices and the stage's prover judges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..analysis.shrinking import refusals
from ..errors import Declined
from ..ir.mirror import Mirror
from ..rules import Context, Fixer, Phase, Rule
from ..rules.services import LaterTransposes
from ..search.descent import objection_to, prices_of
from ..search.objective import MAX_SRAM_RISE, harm, second_opinion
from ..vela.verdict import objection_to_stream
from .find import Hit, by_place, cycles_of, find
from .prove import Proof, Prover
from .repair import Repair, apply, can_fix, in_fixing_order

#: How many rolled-back attempts a rule gets while its good fixes are told from the bad.
MAX_FAILURES = 4
#: What less SRAM may cost.
_SPARE_CYCLES = 0.02


class _Step(NamedTuple):
    hits: list[Hit]
    mirror: Mirror


def on_the_stream(prover: Prover, context: Context) -> Prover:
    """A prover that also runs what Vela makes of the result."""

    def prove(old: Mirror, new: Mirror, unsafe: bool) -> Proof:
        proof = prover(old, new, unsafe)
        assert context.oracle
        if reason := objection_to_stream(new, old, context.oracle):
            raise Declined(reason)
        return proof

    return prove


def holds(fixed: Mirror, stock: Mirror, context: Context) -> bool:
    """Whether what was decided on other weights' prices is a gain on these."""
    new, old = prices_of((fixed, stock), context)
    if fixed is stock or not new or not old:
        return fixed is stock
    is_faster, is_smaller = new.estimate.cycles < old.estimate.cycles, new.sram < old.sram
    is_near = new.estimate.cycles <= old.estimate.cycles * (1 + _SPARE_CYCLES)
    fits = new.sram <= old.sram * (1 + MAX_SRAM_RISE) or not new.scratch_in_sram
    return not harm(new, old, context) and fits and (is_faster or (is_smaller and is_near))


def repair_costs(
    mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover,
    progress: Callable[[str], None],
) -> Repair:  # fmt: skip
    """Run each cost fixer once. One proof covers them all; if it fails, each gets its own."""
    fixers = in_fixing_order(rules)
    context = replace(context, before=mirror)
    if any(fixer.order >= Phase.TRANSPOSES for _, fixer in fixers):
        context = context.having(LaterTransposes())
    prove = on_the_stream(prover, context)

    result = _Pricing(mirror, context, None, progress).run(fixers)
    if result.mirror is not mirror:
        progress("proving the cost fixes")
        try:
            prove(mirror, result.mirror, False)
        except Declined:
            return _Pricing(mirror, context, prove, progress).run(fixers)
    return result


class _Pricing:
    def __init__(
        self,
        stock: Mirror,
        context: Context,
        prover: Prover | None,
        progress: Callable[[str], None],
    ) -> None:
        self.context, self.prover, self.progress = context, prover, progress
        self.steps = [_Step([], stock)]
        self.refusals: dict[Any, str] = {}

    @property
    def latest(self) -> Mirror:
        return self.steps[-1].mirror

    def run(self, fixers: Sequence[tuple[Rule, Fixer]]) -> Repair:
        for rule, fixer in fixers:
            self.fix(rule, fixer)
        # Steps were priced with the cheapest transposes, which may not have come true.
        stock, as_it_is = self.steps[0].mirror, self.context.without(LaterTransposes)
        while self.latest is not stock and (reason := objection_to(self.latest, stock, as_it_is)):
            self.refusals |= dict.fromkeys(by_place(self.steps.pop().hits), reason)
        result = Repair(stock, refusals=self.refusals)
        for hits, mirror in self.steps[1:]:
            result.keep(hits, mirror, Proof(mirror))
        return result

    def hits(self, rule: Rule, mirror: Mirror) -> list[Hit]:
        return [hit for hit in find(mirror, self.context, [rule]) if can_fix(hit, self.context)]

    def fix(self, rule: Rule, fixer: Fixer) -> None:
        def attempt(places: Sequence[Any]) -> None:
            hits = [hit for hit in self.hits(rule, self.latest) if hit.place in places]
            if hits and (edited := self.priced(rule, fixer, hits)):
                if self.prover:
                    self.prover(self.latest, edited, False)
                self.steps.append(_Step(_changed(hits, self.hits(rule, edited), edited), edited))

        places = list(by_place(self.hits(rule, self.latest)))
        self.refusals.update(refusals(places, attempt, MAX_FAILURES))

    def doubt(self, edited: Mirror, context: Context) -> str | None:
        """Earlier steps that stand only with this one are judged together with it."""
        stock = self.steps[0].mirror
        is_needed = self.latest is not stock and objection_to(self.latest, stock, context)
        return second_opinion(*prices_of((edited, stock if is_needed else self.latest), context))

    def priced(self, rule: Rule, fixer: Fixer, hits: Sequence[Hit]) -> Mirror | None:
        self.progress(f"pricing fixes for {rule.name}")
        is_last = fixer.order >= Phase.TRANSPOSES
        context = self.context.without(LaterTransposes) if is_last else self.context
        try:
            edited = apply(fixer, self.latest, hits, context)
            if reason := objection_to(edited, self.latest, context) or self.doubt(edited, context):
                raise Declined(reason)
        except Declined as refusal:
            self.refusals |= dict.fromkeys(by_place(hits), str(refusal))
            return None
        return edited


def _changed(hits: Sequence[Hit], left: Sequence[Hit], edited: Mirror) -> list[Hit]:
    """The hits that an edit did something about. Never none: every change is told."""
    remaining, changed = by_place(left), []
    for place, group in by_place(hits).items():
        rest = remaining.get(place, [])
        gone = any(node.name not in edited.by_name for hit in group for node in hit.fault.nodes)
        if len(rest) < len(group) or (gone and cycles_of(rest) < max(cycles_of(group), 1)):
            changed += group
    return changed or [max(hits, key=lambda hit: hit.fault.cycles or 0)]
