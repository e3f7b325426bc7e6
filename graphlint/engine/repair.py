"""The fix loop: edit a copy, verify it, prove or price it, and keep it or say why not."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ..analysis import verifier
from ..analysis.shrinking import refusals
from ..errors import Declined, GraphlintError, first_line
from ..ir.choices import Proposal
from ..ir.mirror import Mirror
from ..rewrite.editor import Editor
from ..rules import Context, Fixer, Phase, Rule, all_fixers
from ..rules.services import LaterTransposes
from .find import Hit, by_place, cycles_of, find
from .prove import Proof, Prover

MAX_SWEEPS = 6
#: How many rounds a fixer may take without leaving fewer faults than ever.
MAX_IDLE_ROUNDS = 64
#: How many failed proofs a rule gets while its good fixes are told from the bad, and a cost rule.
MAX_FAILURES, MAX_COST_FAILURES = 8, 4


class _Fix(NamedTuple):
    hits: Sequence[Hit]
    edited: Mirror
    proof: Proof


@dataclass
class Repair:
    """The fixes that are kept, in order. `refusals` say why a place was not fixed."""

    start: Mirror
    fixes: list[_Fix] = field(default_factory=list)
    refusals: dict[Any, str] = field(default_factory=dict)
    #: Ways to take the step again, each with the places that it would fix.
    proposals: list[tuple[Proposal, Collection[Any]]] = field(default_factory=list)

    @property
    def mirror(self) -> Mirror:
        return self.fixes[-1].proof.mirror if self.fixes else self.start

    @property
    def applied(self) -> list[Hit]:
        return [hit for fix in self.fixes for hit in fix.hits]

    @property
    def notes(self) -> dict[Any, Mapping[str, str]]:
        """What the proof of each fix measured, by place."""
        return {hit.place: fix.proof.notes for fix in self.fixes for hit in fix.hits}

    @property
    def replaced(self) -> dict[str, str]:
        """The value that stands for each one that any of the fixes removed."""
        known: dict[str, str] = {}
        for later in (fix.edited.replaced for fix in self.fixes):
            known = {old: later.get(new, new) for old, new in known.items()} | dict(later)
        return known

    def fix(
        self, rule: Rule, context: Context, patience: int,
        attempt: Callable[[list[Hit], Callable[[Mirror], list[Hit]]], None],
    ) -> None:  # fmt: skip
        """Attempt all of a rule's faults together, and halve those that fail.

        An attempt gets its hits, and a function that finds them again in an edited graph.
        """

        def hits_in(mirror: Mirror) -> list[Hit]:
            done = {*self.refusals, *(place for _, own in self.proposals for place in own)}
            hits = find(mirror, context, [rule])
            return [hit for hit in hits if can_fix(hit, context) and hit.place not in done]

        start, first = self.mirror, hits_in(self.mirror)
        if context.choices and (reason := dict(context.choices.withheld).get(rule.name)):
            self.refusals |= {hit.place: reason for hit in first if hit.fault.severity != "error"}
        places = [place for place in by_place(first) if place not in self.refusals]

        def attempt_group(group: Sequence[Any]) -> None:
            def left(mirror: Mirror) -> list[Hit]:
                # A fix may show more faults of its rule, which go with it unless it is only a part.
                return [h for h in hits_in(mirror) if len(group) == len(places) or h.place in group]

            hits = (
                [h for h in first if h.place in group]
                if self.mirror is start
                else left(self.mirror)
            )
            if hits:
                attempt(hits, left)

        self.refusals.update(refusals(places, attempt_group, patience))


def can_fix(hit: Hit, context: Context) -> bool:
    allowed = context.settings.unsafe_fixes or not hit.fault.unsafe
    return hit.fault.fix is not None and allowed and hit.rule in all_fixers()


def _in_fixing_order(rules: Sequence[Rule]) -> list[tuple[Rule, Fixer]]:
    pairs = [(rule, all_fixers()[rule.name]) for rule in rules if rule.name in all_fixers()]
    return sorted(pairs, key=lambda pair: pair[1].order)


def repair(mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover) -> Repair:
    """Apply fixers until none has anything left to do."""
    result = Repair(mirror)

    def until_quiet(fixer: Fixer, hits: list[Hit], left: Callable[[Mirror], list[Hit]]) -> None:
        edited, made, fewest, patience = result.mirror, hits, len(hits), MAX_IDLE_ROUNDS
        while hits:
            edited = apply(fixer, edited, hits, context)
            if edited.edit and edited.edit.proposals:
                result.proposals += [(p, by_place(hits)) for p in _new(edited.edit.proposals, context)]  # fmt: skip
                return
            made = made + (hits := left(edited))
            fewest, patience = min(fewest, len(hits)), patience - (len(hits) >= fewest)
            if not patience:
                raise Declined("the fault keeps coming back after its fix")
        unsafe = any(hit.fault.unsafe for hit in made)
        result.fixes.append(_Fix(made, edited, prover(result.mirror, edited, unsafe)))

    for _ in range(MAX_SWEEPS):
        start = result.mirror
        for rule, fixer in _in_fixing_order(rules):
            result.fix(rule, context, MAX_FAILURES, partial(until_quiet, fixer))
            # The step will be taken again, so further fixes would be lost.
            if any(not proposal.choices.is_guess for proposal, _ in result.proposals):
                return result
        if result.mirror is start:
            break
    return result


def repair_costs(
    mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover,
    progress: Callable[[str], None],
) -> Repair:  # fmt: skip
    """Run each cost fixer once, under Vela's prices. One proof covers all; if it fails, each gets its own."""
    from ..search.acceptance import objection_to_fix
    from ..search.descent import objection_to

    fixers, as_it_is = _in_fixing_order(rules), replace(context, before=mirror)
    has_transposes = any(fixer.order >= Phase.TRANSPOSES for _, fixer in fixers)
    early = as_it_is.having(LaterTransposes()) if has_transposes else as_it_is

    def priced(
        result: Repair, prove: Prover | None, rule: Rule, fixer: Fixer, hits: list[Hit],
        left: Callable[[Mirror], list[Hit]],
    ) -> None:  # fmt: skip
        progress(f"pricing fixes for {rule.name}")
        own = as_it_is if fixer.order >= Phase.TRANSPOSES else early
        try:
            edited = apply(fixer, result.mirror, hits, own)
            if reason := objection_to_fix(edited, result.mirror, mirror, own):
                raise Declined(reason)
        except Declined as refusal:
            # The fixer has priced each place, so halving would find nothing more.
            result.refusals |= dict.fromkeys(by_place(hits), str(refusal))
            return
        if prove:
            prove(result.mirror, edited, False)
        result.fixes.append(_Fix(_changed(hits, left(edited), edited), edited, Proof(edited)))

    def run(prove: Prover | None) -> Repair:
        result = Repair(mirror)
        for rule, fixer in fixers:
            result.fix(rule, early, MAX_COST_FAILURES, partial(priced, result, prove, rule, fixer))
        # Fixes were priced with the cheapest transposes, which may not have come true.
        while result.fixes and (reason := objection_to(result.mirror, mirror, as_it_is)):
            result.refusals |= dict.fromkeys(by_place(result.fixes.pop().hits), reason)
        return result

    if (result := run(None)).fixes:
        progress("proving the cost fixes")
        try:
            prover(mirror, result.mirror, False)
        except Declined:
            return run(prover)
    return result


def _changed(hits: Sequence[Hit], left: Sequence[Hit], edited: Mirror) -> list[Hit]:
    """The hits that an edit did something about. Never none: every change is reported."""
    remaining, changed = by_place(left), []
    for place, group in by_place(hits).items():
        rest = remaining.get(place, [])
        gone = any(node.name not in edited.by_name for hit in group for node in hit.fault.nodes)
        if len(rest) < len(group) or (gone and cycles_of(rest) < max(cycles_of(group), 1)):
            changed += group
    return changed or [max(hits, key=lambda hit: hit.fault.cycles or 0)]


def _new(proposals: Sequence[Proposal], context: Context) -> list[Proposal]:
    if (choices := context.choices) is None:
        raise Declined("this is fixed only in a lowering: use `graphlint lower --fix`")
    if not (new := [own for own in proposals if choices.plus(own.choices) != choices]):
        raise Declined("the fault is still there after its fix")
    return new


def apply(fixer: Fixer, mirror: Mirror, hits: Sequence[Hit], context: Context) -> Mirror:
    """One round of a fixer on a graph and its nested graphs, held to the verifier."""
    try:
        edited = _edit(fixer, mirror, hits, context)
    except (Declined, GraphlintError):
        raise
    except Exception as error:
        raise Declined(f"the fixer raised {first_line(error)}") from error
    if edited is mirror:
        raise Declined("nothing could be changed")
    known = len(list(verifier.problems(mirror)))
    if len(problems := list(verifier.problems(edited))) > known:
        raise Declined(f"the result is malformed: {problems[0][0]}")
    return edited


def _edit(fixer: Fixer, mirror: Mirror, hits: Sequence[Hit], context: Context) -> Mirror:
    editor = Editor(mirror)
    for node, key, inner in mirror.nested:
        if (edited := _edit(fixer, inner, hits, context)) is not inner:
            editor.update(node, args={**editor[node.name].args, key: edited})
    if faults := [hit.fault for hit in hits if hit.graph is mirror]:
        fixer.fix(editor, faults, context)
    if not editor and editor.refusal:
        raise Declined(editor.refusal)
    return editor.finish() if editor else mirror
