"""One run of one step. All that it finds goes into a ledger of its own, which can be dropped."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from ...analysis.history import Steps
from ...compat.passes import PassWatcher
from ...compat.patching import raised_by_toolchain
from ...engine.blame import blame_by_rule, needs_vela
from ...engine.examine import Outcome, examine
from ...engine.ledger import Ledger
from ...engine.prove import Proof, Prover
from ...errors import Declined, first_line
from ...findings import Finding, Results
from ...ir.choices import Choices, Proposal
from ...ir.mirror import Mirror
from ...rules import Context
from ...rules.services import Passes, Sources
from ...tosa.probes import is_large
from ..fx.reader import mirror_of
from ..fx.values import GraphValues
from .session import Session

T = TypeVar("T")


class Stop(BaseException):
    """Ends an attempt. It is no `Exception`, so that the toolchain's handlers let it through."""


def only_proposals(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
    """The prover for a graph that cannot be edited, so that a fixer can only propose choices."""
    raise Declined("this graph cannot be changed here")


class Attempt:
    """Without `choices`, the step cannot be taken again. `earlier` are the ledgers of the steps before it."""

    def __init__(
        self, session: Session, choices: Choices | None = None, earlier: Sequence[Ledger] = ()
    ) -> None:
        self.session, self.settings, self.progress = session, session.settings, session.progress
        self.choices, self._can_repeat, self._earlier = choices or Choices(), bool(choices), earlier
        self.ledger = Ledger()
        self.report = self.ledger.report
        self.passes = PassWatcher(self.choices.skipped_passes)
        #: The stage that the toolchain is working towards, for a crash to be filed under.
        self.stage = "export"
        #: The model's own graphs, and those among them that are on their way to an Ethos-U.
        self.sources: Sequence[Mirror] = ()
        self.npu_sources: Sequence[Mirror] = ()
        #: Ways to take the step again, each with the findings that it would fix.
        self.proposals: list[tuple[Proposal, list[Finding]]] = []
        #: The rules that have fixed a mere warning in an fx graph, each with its stage.
        self.optional_fixes: dict[str, str] = {}
        self._is_postponing = False

    def so_far(self) -> Results:
        return Ledger.total([*self._earlier, self.ledger]).report

    def context(self, *services: object, **facts: Any) -> Context:
        choices = self.choices if self._can_repeat else None
        return Context(self.settings, lowering=True, choices=choices, **facts).having(
            *services, Sources(self.sources, GraphValues())
        )

    def examine(
        self, mirror: Mirror, context: Context, prover: Prover | None = None, costs: bool = True,
        again: bool = False,
    ) -> Outcome:  # fmt: skip
        """Check and fix a graph, and stop at an error that is left."""
        outcome = examine(mirror, context, prover, costs, self.progress)
        return self.record(outcome, mirror, context, again)

    def record(self, outcome: Outcome, mirror: Mirror, context: Context, again: bool) -> Outcome:
        self.ledger.checked(mirror.stage, context.unchecked)
        passes = context.ask(Passes)
        for finding in outcome.findings:
            if finding.fixed and finding.severity != "error" and mirror.dialect != "tosa":
                self.optional_fixes[finding.rule] = finding.stage
            # Arm's passes have to run again for it, which takes minutes for a large graph.
            is_dear = finding.fixed and mirror.dialect == "tosa" and is_large(mirror)
            can_blame = (finding.severity == "error" and not is_dear) or finding.stage != "tosa"
            if can_blame and passes and context.before and not needs_vela(finding, mirror, context):
                blame_by_rule(finding, context.before, passes.steps(), context)
        self.ledger.record(outcome.findings, again)
        for proposal, findings in outcome.proposals:
            if not proposal.choices.is_guess:
                # The next attempt shows whether the same fix has cured other errors too.
                others = (f for f in outcome.findings if f.fixed or f.severity == "error")
                self.give_way_to(proposal, findings, [f for f in others if f not in findings])
        self.proposals += outcome.proposals
        self.stop_at_errors()
        return outcome

    def give_way_to(
        self, proposal: Proposal, findings: list[Finding], others: list[Finding]
    ) -> NoReturn:
        """End here, for choices that are sure to help. The proposal's notes are for `findings` alone."""
        self.proposals = [(proposal, findings), (Proposal(proposal.choices), others)]
        raise Stop

    def stop_at_errors(self) -> None:
        if not self._is_postponing and self.session.must_stop(self.report.errors):
            raise Stop

    @contextmanager
    def postponing_errors(self) -> Iterator[None]:
        was_postponing, self._is_postponing = self._is_postponing, True
        try:
            yield
        finally:
            self._is_postponing = was_postponing

    @contextmanager
    def recording(self, stage: str) -> Iterator[Steps]:
        """Gives a list that fills with the graph after each pass."""
        steps: list[tuple[str, Mirror]] = []
        self.passes.after_each = lambda name, graph: steps.append((name, mirror_of(graph, stage)))
        try:
            yield steps
        finally:
            self.passes.after_each = None

    def trial(self, run: Callable[[], T], without: Collection[str] = ()) -> T:
        """Run some passes on the side, to find the one at fault. Raises Declined if they crash."""
        return Attempt(self.session, self.choices.plus(Choices(tuple(without)))).watched(run)

    def graphs_after_passes(self, run: Callable[[], object], stage: str) -> Steps:
        """The same, for the graph after each pass up to the end or to a crash."""
        trial = Attempt(self.session, self.choices)
        with trial.recording(stage) as steps, suppress(Declined):
            trial.watched(run)
        return steps

    def watched(self, run: Callable[[], T]) -> T:
        try:
            with self.passes.watching():
                return run()
        except Exception as error:
            if not raised_by_toolchain(error):
                raise
            raise Declined(first_line(error)) from error


@contextmanager
def alone(session: Session) -> Iterator[Attempt]:
    """For checks outside a lowering. Nothing is patched, and nothing is taken again."""
    with suppress(Stop):
        yield (attempt := Attempt(session))
    session.publish([attempt.ledger])
    session.stop_at_errors()
