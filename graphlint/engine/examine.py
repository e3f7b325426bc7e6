"""One stage of one program: check it, fix it if asked, and tell what was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import Declined
from ..findings import Finding
from ..ir.choices import Proposal
from ..ir.mirror import Mirror
from ..rules import Context, Phase, Rule, all_fixers, all_rules
from ..rules.failures import BrokenRule
from ..rules.services import ProvedLater
from .changes import changes
from .drawing import draw_finding
from .find import Hit, active_rules, by_place, cycles_of, explains, find, to_finding
from .prove import Proof, Prover
from .repair import Repair, can_fix, repair, repair_costs

#: A cost below this share of the delegate's cycles is not worth a finding of its own.
MIN_SHARE = 0.01
#: A cost that no fix lowers is worth one only if it is large.
MIN_UNFIXED_SHARE = 0.05
MIN_UNFIXED_TIMES = 5


@dataclass
class Outcome:
    """`sound` is the graph with its faults fixed, and `mirror` with its costs fixed too."""

    findings: list[Finding]
    sound: Mirror
    mirror: Mirror
    #: Ways to take the step again, each with the findings that it would fix.
    proposals: Sequence[tuple[Proposal, list[Finding]]] = ()


def examine(
    mirror: Mirror, context: Context, prover: Prover | None = None, costs: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> Outcome:  # fmt: skip
    """On the way to Vela, faults come first, then costs, and memory last."""
    rules = active_rules(mirror, context, costs)
    prover = prover if context.settings.fix else None
    if mirror.dialect != "tosa" or context.oracle is None:
        return _examine_faults(mirror, context, rules, prover, progress)
    from ..search.acceptance import holds

    fixers = all_fixers()
    last = [r for r in rules if r.name in fixers and fixers[r.name].order == Phase.MEMORY]
    priced = [rule for rule in rules if rule.cost and rule not in last]
    first = [rule for rule in rules if rule not in (*priced, *last)]
    faults = _examine_faults(mirror, context, first, prover, progress)
    # Pricing takes minutes, and this graph will not ship.
    if any(finding.severity == "error" for _, own in faults.proposals for finding in own):
        return faults
    findings, sound = faults.findings, faults.mirror
    oracle, settings = context.oracle, context.settings
    if prover and not context.ask(ProvedLater):
        prover = _with_stream(prover, context)
    budgets = (
        settings.sram_budget,
        settings.scratch_budget,
        settings.flash_budget,
        settings.optimize,
    )
    # A budget is met to the byte, which guessed prices cannot do.
    for may_guess in (prover is not None and not any(budgets), False):
        with oracle.guessing(sound if may_guess else None) as guesses:
            cost_findings, fastest = _examine_costs(sound, context, priced, prover, progress)
            if prover:
                progress("looking for a schedule that needs less memory")
            # What the first rules could not check still stands.
            fitted = _examine_faults(
                fastest, replace(context, unchecked={}), last,
                prover, progress,
            )  # fmt: skip
        if not guesses or not guesses.prices or holds(fitted.mirror, sound, context):
            break
    # A cost that has been fixed is no longer a warning too.
    cheaper = {name for finding in cost_findings if finding.fixed for name in finding.nodes}
    findings = [f for f in findings if f.fixed or f.cycles is None or cheaper.isdisjoint(f.nodes)]
    # Nor is one reported twice, by its cause and by its kind.
    causes = {name: f for f in findings if f.cycles and not f.fixed for name in f.nodes}
    for cost in [
        f for f in cost_findings if not f.fixed and f.nodes and causes.keys() >= {*f.nodes}
    ]:
        cost_findings.remove(cost)
        causes[cost.nodes[0]].notes |= (
            {"to lower it": cost.notes["fix"]} if "fix" in cost.notes else {}
        )
    return Outcome(
        findings + cost_findings + fitted.findings, sound, fitted.mirror, faults.proposals
    )


def _with_stream(prover: Prover, context: Context) -> Prover:
    """A prover that also checks what Vela makes of the result."""
    from ..vela.verdict import objection_to_stream

    def prove(old: Mirror, new: Mirror, unsafe: bool) -> Proof:
        proof = prover(old, new, unsafe)
        assert context.oracle
        if reason := objection_to_stream(new, old, context.oracle):
            raise Declined(reason)
        return proof

    return prove


def _examine_faults(
    mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover | None,
    progress: Callable[[str], None],
) -> Outcome:  # fmt: skip
    hits = find(mirror, context, rules)
    result = Repair(mirror)
    if prover and any(can_fix(hit, context) for hit in hits):
        progress(f"fixing the {mirror.stage} graph")
        result = repair(mirror, context, rules, prover)
    left = hits
    if result.mirror is not mirror:
        context.unchecked.clear()
        left = find(result.mirror, context, rules)
    # One fix can cure another rule's error too.
    crashed = any(explains(hit.rule, BrokenRule) for hit in left)
    cured = [hit for hit in hits if hit.fault.severity == "error" and not crashed]
    applied = {hit.place for hit in result.applied}
    findings = _findings(
        result, [hit for hit in cured if hit.place not in applied], left, mirror, context
    )
    proposals = [(p, [findings[at] for at in places if at in findings]) for p, places in result.proposals]  # fmt: skip
    return Outcome(list(findings.values()), result.mirror, result.mirror, proposals)


def _findings(
    result: Repair, cured: list[Hit], left: Sequence[Hit], mirror: Mirror, context: Context
) -> dict[Any, Finding]:
    """By place."""
    remaining, notes, findings = by_place(left), result.notes, {}
    for place, hits in by_place(result.applied + cured).items():
        if place not in remaining:
            findings[place] = finding = _finding(hits, mirror, result, context)
            finding.fixed = True
            finding.notes |= notes.get(place, {})
    for place, hits in remaining.items():
        if all(hit.fault.only_if_fixed for hit in hits):
            continue
        findings[place] = finding = _finding(hits, mirror, None, context)
        finding.notes |= notes.get(place, {}) if hits[0].fault.is_of_whole else {}
        if place in result.refusals:
            refuse(finding, result.refusals[place])
    return findings


def _finding(
    hits: Sequence[Hit], mirror: Mirror, fixed: Repair | None, context: Context
) -> Finding:
    finding = to_finding(hits, mirror, context)
    if context.settings.drawings:
        after, replaced = (fixed.mirror, fixed.replaced) if fixed else (None, {})
        finding._drawings = draw_finding(hits[0].graph, hits[0].fault.nodes, after, replaced)
    return finding


def refuse(finding: Finding, reason: str) -> None:
    finding.fixable = False
    finding.notes = {label: text for label, text in finding.notes.items() if "fix" not in label}
    finding.notes["not fixed"] = reason


def _examine_costs(
    mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover | None,
    progress: Callable[[str], None],
) -> tuple[list[Finding], Mirror]:  # fmt: skip
    assert context.oracle
    price = context.oracle.try_price(mirror) if rules else None
    if price is None:
        return [], mirror
    total = max(price.estimate.cycles, 1)
    hits = find(mirror, context, rules)
    result = Repair(mirror)
    if prover and hits:
        result = repair_costs(mirror, context, rules, prover, progress)
    applied = by_place(result.applied)
    places = applied | by_place(
        [h for h in hits if h.place in applied or not h.fault.only_if_fixed]
    )
    after = places if result.mirror is mirror else by_place(find(result.mirror, context, rules))
    # One rule's fix can lower another's cost too.
    fixed = applied.keys() | {
        place
        for place, group in places.items()
        if cycles_of(after.get(place, ())) < cycles_of(group) * (1 - MIN_SHARE)
    }
    findings = []
    for group in _worth_reporting(
        [places[p] for p in places if p in fixed], total, reports_all=True
    ):
        findings.append(finding := _cost_finding(group, total, result, context))
        finding.fixed = True
        # "None left" would overstate it: a cheaper form may now stand on another line.
        if left := cycles_of([hit for place in by_place(group) for hit in after.get(place, ())]):
            finding.notes["cost"] += (
                f"; {left:,} cycles remain, and the delegate as a whole is faster"
            )
        if done := changes([n for hit in group for n in hit.fault.nodes], mirror, result.mirror):
            finding.notes["changed"] = done
    for group in _worth_reporting([places[p] for p in places if p not in fixed], total):
        finding = _cost_finding(group, total, None, context)
        least: float = all_rules()[finding.rule].least_cycles
        if was_tried := prover and can_fix(group[0], context):
            least = max(MIN_UNFIXED_SHARE * total, MIN_UNFIXED_TIMES * least)
        if finding.cycles is not None and finding.cycles < least:
            continue
        if was_tried:
            refuse(
                finding,
                result.refusals.get(
                    group[0].place, "no other form takes fewer cycles by Vela's estimate"
                ),
            )
        findings.append(finding)
    return sorted(findings, key=lambda finding: -(finding.cycles or 0)), result.mirror


def _cost_finding(
    hits: Sequence[Hit], total: int, fixed: Repair | None, context: Context
) -> Finding:
    finding = _finding(hits, hits[0].graph, fixed, context)
    if finding.cycles is not None:
        finding.notes = {"cost": _cost_note(finding.cycles, total), **finding.notes}
    return finding


def _cost_note(cycles: int, total: int) -> str:
    share = f"{cycles / total:.0%}" if 100 * cycles >= total else "under 1%"
    return f"{cycles:,} cycles, {share} of the delegate's (Vela's estimate)"


def _worth_reporting(
    places: Sequence[list[Hit]], total: int, reports_all: bool = False
) -> list[list[Hit]]:
    """The places with a cost that matters, and each rule's small ones together if they add up."""
    groups = []
    small: dict[str, list[Hit]] = {}
    for group in places:
        if group[0].fault.cycles is None or cycles_of(group) >= MIN_SHARE * total:
            groups.append(group)
        else:
            small.setdefault(group[0].rule, []).extend(group)
    return groups + [g for g in small.values() if reports_all or cycles_of(g) >= MIN_SHARE * total]
