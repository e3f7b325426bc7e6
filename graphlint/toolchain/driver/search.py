"""The driver: it takes the steps of a lowering, and it alone takes one again with other choices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...engine.examine import refuse
from ...engine.ledger import Ledger, key_of
from ...errors import Declined, first_line
from ...findings import Finding
from ...ir.choices import Choices, Proposal
from ...ir.mirror import STAGES
from ...reports.report import LintError
from . import crashes
from .attempt import Attempt, Stop
from .session import Session

#: How many guesses one call of the user's gets. Each can cost a whole lowering.
MAX_GUESSES = 12
#: Beyond this many rules, their optional fixes are only left out all together.
_TRIED_ALONE = 3


class Step(ABC):
    #: Whether a failure here is worth a try without graphlint's own optional fixes.
    falls_back = True

    @abstractmethod
    def run(self, program: Any, attempt: Attempt) -> Any:
        """The next program. Findings and links go into the attempt."""

    def copied(self, program: Any) -> Any:
        """A step that changes its input gives a copy here, so that it can be taken again."""
        return program


@dataclass(frozen=True)
class Lowering:
    """A program, and how it came about. A step gets no other input than this `program`."""

    program: Any
    #: What each step has found.
    ledgers: tuple[Ledger, ...] = ()
    #: The steps that lead here from `start`, and the choices that hold for all of them.
    steps: tuple[Step, ...] = ()
    start: Lowering | None = None
    choices: Choices = field(default_factory=Choices)
    optional_fixes: Mapping[str, str] = field(default_factory=dict)
    #: Why the last step gave no program.
    failure: BaseException | None = None

    def sealed(self, program: Any) -> Lowering:
        """The user's script has had its turn, so the steps so far cannot be taken again."""
        return Lowering(program, self.ledgers, choices=self.choices)


def take(session: Session, before: Lowering, *steps: Step) -> Lowering:
    """Take some steps, and add what they find to the report. Raises LintError at an error."""
    after = _Search(session).through(before, steps)
    session.publish(after.ledgers, instead_of=before.ledgers)
    if crash := isinstance(after.failure, Exception) and after.failure:
        if not after.ledgers[-1].report.errors and not session.report.errors:
            raise crash
        raise LintError(session.report) from crash
    if after.failure:
        raise LintError(session.report)
    session.stop_at_errors()
    return after


class _Search:
    def __init__(self, session: Session) -> None:
        self.session, self.guesses = session, MAX_GUESSES

    def through(self, lowering: Lowering, steps: Iterable[Step]) -> Lowering:
        for step in steps:
            lowering = self._best(lowering, step, Choices(), ())
        return lowering

    def _best(
        self, before: Lowering, step: Step, choices: Choices, wrong: Sequence[Finding]
    ) -> Lowering:
        """The step with these choices, or with further ones. A guess must first make `wrong` go away."""
        if before.failure:
            return before
        fixes = self.session.settings.fix
        spare = replace(before, program=step.copied(before.program)) if fixes else before
        attempt = Attempt(self.session, before.choices.plus(choices), before.ledgers)
        program, failure = crashes.outcome_of(attempt, lambda: step.run(before.program, attempt))
        after = Lowering(
            program, (*before.ledgers, attempt.ledger), (*before.steps, step), before.start or spare,
            before.choices, {**before.optional_fixes, **attempt.optional_fixes}, failure,
        )  # fmt: skip
        if not fixes or _still_there(wrong, after) or isinstance(failure, Declined):
            return after
        if attempt.proposals and not (sure := attempt.proposals[0][0].choices).is_guess:
            spare = replace(spare, optional_fixes=after.optional_fixes)
            return self._again(spare, step, choices.plus(sure), _as_fixed(attempt.proposals), wrong)
        refused: list[tuple[list[Finding], str]] = []
        last_resort = None
        for proposal, findings in sorted([*attempt.proposals, *_fallbacks(after)], key=_rank):
            if not self.guesses:
                refused.insert(0, (findings, f"gave up after {MAX_GUESSES} tries"))
                continue
            self.guesses -= 1
            fixed = _as_fixed([(proposal, findings)])
            other = self._again(spare, step, choices.plus(proposal.choices), fixed, findings)
            if reason := _objection(other, after, proposal, findings):
                refused.append((findings, reason))
            elif (
                proposal.choices.withheld
                and other.choices.workarounds != before.choices.workarounds
            ):
                # It took a workaround too, which may do without leaving a fix out.
                last_resort = last_resort or other
            else:
                return other
        if last_resort:
            return last_resort
        for findings, reason in refused:
            for finding in findings:
                refuse(finding, reason)
        return after

    def _again(
        self,
        before: Lowering,
        step: Step,
        choices: Choices,
        fixed: Ledger,
        wrong: Sequence[Finding],
    ) -> Lowering:
        """The attempt that this replaces needs no undoing: nothing refers to its ledger."""
        starts_over = choices.starts_over
        start = (before.start or before) if starts_over else before
        earlier = before.steps if starts_over else ()
        start = replace(
            start,
            program=(*earlier, step)[0].copied(start.program),
            ledgers=(*start.ledgers, fixed),
            choices=start.choices.plus(Choices(withheld=choices.withheld, workarounds=choices.workarounds)),
        )  # fmt: skip
        return self._best(self.through(start, earlier), step, Choices() if starts_over else choices, wrong)  # fmt: skip


def _as_fixed(proposals: Iterable[tuple[Proposal, list[Finding]]]) -> Ledger:
    ledger = Ledger()
    for proposal, findings in proposals:
        notes = {**({"fix": proposal.fix} if proposal.fix else {}), **proposal.notes}
        ledger.record(
            replace(f, fixed=True, notes=f.notes | notes, _provisional=dict(proposal.notes))
            for f in findings
        )
    return ledger


def _fallbacks(failed: Lowering) -> Iterator[tuple[Proposal, list[Finding]]]:
    """A lowering that fails after a fix that it could do without is tried without that fix."""
    if not failed.failure or not failed.steps[-1].falls_back:
        return
    errors = failed.ledgers[-1].report.errors
    latest = max((STAGES.index(error.stage) for error in errors), default=len(STAGES))
    rules = [rule for rule, stage in failed.optional_fixes.items() if STAGES.index(stage) <= latest]
    reason = f"the lowering fails with this fix: {_reason(failed)}"
    alone = [[rule] for rule in rules] if 1 < len(rules) <= _TRIED_ALONE else []
    for left_out in filter(None, (*alone, rules)):
        yield Proposal(Choices(withheld=tuple((rule, reason) for rule in left_out))), []


def _rank(entry: tuple[Proposal, list[Finding]]) -> tuple[bool, ...]:
    """The less a guess changes of the user's model, and of where it runs, the sooner it is tried."""
    choices = entry[0].choices
    return bool(choices.on_cpu), bool(choices.workarounds), bool(choices.withheld)


def _still_there(findings: Sequence[Finding], lowering: Lowering) -> bool:
    left = (finding for finding in lowering.ledgers[-1].report.findings if not finding.fixed)
    return not set(map(key_of, findings)).isdisjoint(map(key_of, left))


def _objection(
    new: Lowering, old: Lowering, proposal: Proposal, findings: Sequence[Finding]
) -> str | None:
    """Why a guess is not kept."""
    tried, report = proposal.fix or "this fix", new.ledgers[-1].report
    if _still_there(findings, new):
        return f"tried to {tried}, and the fault is still there"
    if new.failure:
        return f"tried to {tried}, but then {_reason(new)}"
    known = set(map(key_of, Ledger.total(old.ledgers).report.errors))
    problems = [
        e.message for e in Ledger.total(new.ledgers).report.errors if key_of(e) not in known
    ]
    if not proposal.choices.withheld:
        problems += [str(link.reason) for link in report.links.values() if link.outcome != "agrees"]
    return f"tried to {tried}, but then {problems[0]}" if problems else None


def _reason(failed: Lowering) -> str:
    *_, cause = crashes.causes(failed.failure)
    if isinstance(failed.failure, Declined):
        return str(failed.failure)
    errors = failed.ledgers[-1].report.errors
    return errors[0].message if isinstance(cause, Stop) and errors else first_line(cause)
