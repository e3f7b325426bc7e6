"""The fix loop: edit a copy, verify it, prove it, and keep it or say why not."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..analysis import verifier
from ..analysis.shrinking import refusals
from ..errors import Declined, GraphlintError, first_line
from ..ir.choices import Proposal
from ..ir.mirror import Mirror
from ..rewrite.editor import Editor
from ..rules import Context, Fixer, Rule, all_fixers
from .find import Hit, by_place, find
from .prove import Proof, Prover

MAX_SWEEPS = 6
#: How many rounds a fixer may take without leaving fewer faults than ever.
MAX_IDLE_ROUNDS = 64
#: How many rolled-back attempts a rule gets while its good fixes are told from the bad.
MAX_FAILURES = 8


@dataclass
class Repair:
    """`mirror` is the result. `refusals` say why a place, or a whole rule, was not fixed."""

    mirror: Mirror
    applied: list[Hit] = field(default_factory=list)
    refusals: dict[Any, str] = field(default_factory=dict)
    #: What the proof of each fix measured.
    notes: dict[Any, Mapping[str, str]] = field(default_factory=dict)
    #: The value that stands for each one that any of the fixes removed.
    replaced: dict[str, str] = field(default_factory=dict)
    #: Ways to take the step again, each with the places that it would fix.
    proposals: list[tuple[Proposal, Collection[Any]]] = field(default_factory=list)

    @property
    def is_abandoned(self) -> bool:
        """Whether the step will surely be taken again, so that further fixes would be lost."""
        return any(not proposal.choices.is_guess for proposal, _ in self.proposals)

    def keep(self, hits: Sequence[Hit], edited: Mirror, proof: Proof) -> None:
        self.mirror = proof.mirror
        self.applied += hits
        self.replaced = {a: edited.replaced.get(b, b) for a, b in self.replaced.items()}
        self.replaced |= edited.replaced
        self.notes |= {hit.place: proof.notes for hit in hits}


def can_fix(hit: Hit, context: Context) -> bool:
    allowed = context.settings.unsafe_fixes or not hit.fault.unsafe
    return hit.fault.fix is not None and allowed and hit.rule in all_fixers()


def in_fixing_order(rules: Sequence[Rule]) -> list[tuple[Rule, Fixer]]:
    pairs = [(rule, all_fixers()[rule.name]) for rule in rules if rule.name in all_fixers()]
    return sorted(pairs, key=lambda pair: pair[1].order)


def repair(mirror: Mirror, context: Context, rules: Sequence[Rule], prover: Prover) -> Repair:
    """Apply fixers until none has anything left to do."""
    result = Repair(mirror)
    for _ in range(MAX_SWEEPS):
        start = result.mirror
        for rule, fixer in in_fixing_order(rules):
            _repair_rule(result, context, rule, fixer, prover)
            if result.is_abandoned:
                return result
        if result.mirror is start:
            break
    return result


def _repair_rule(
    result: Repair, context: Context, rule: Rule, fixer: Fixer, prover: Prover
) -> None:
    def hits_in(mirror: Mirror, spared: Collection[Any] = ()) -> list[Hit]:
        hits = (hit for hit in find(mirror, context, [rule]) if can_fix(hit, context))
        done = {*result.refusals, *spared, *(p for _, places in result.proposals for p in places)}
        return [hit for hit in hits if hit.place not in done]

    first = hits_in(result.mirror)
    if context.choices and (reason := dict(context.choices.withheld).get(rule.name)):
        result.refusals |= {hit.place: reason for hit in first if hit.fault.severity != "error"}
    start, places = result.mirror, [p for p in by_place(first) if p not in result.refusals]

    def attempt(group: Sequence[Any]) -> None:
        """A fix may show more faults of its rule, which go with it."""
        spared = set(places) - set(group)
        edited = result.mirror
        hits = made = (
            [h for h in first if h.place not in spared and h.place not in result.refusals]
            if edited is start
            else hits_in(edited, spared)
        )
        fewest, patience = len(hits), MAX_IDLE_ROUNDS
        while hits:
            edited = apply(fixer, edited, hits, context)
            if edited.edit and edited.edit.proposals:
                result.proposals += [
                    (p, by_place(hits)) for p in _new(edited.edit.proposals, context)
                ]
                return
            hits = [hit for hit in hits_in(edited, spared) if not spared or hit.place in group]
            made = made + hits
            fewest, patience = min(fewest, len(hits)), patience - (len(hits) >= fewest)
            if not patience:
                raise Declined("the fix does not settle")
        if made:
            unsafe = any(hit.fault.unsafe for hit in made)
            result.keep(made, edited, prover(result.mirror, edited, unsafe))

    result.refusals.update(refusals(places, attempt, MAX_FAILURES))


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
