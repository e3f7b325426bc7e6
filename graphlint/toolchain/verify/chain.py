"""Settling one link: compare, find the guilty pass, try without it, and tell what is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, Generic, TypeVar

from ...analysis.history import Steps
from ...analysis.quantization import grid_of
from ...compat.patching import raised_by_toolchain
from ...engine.prove import Proof
from ...errors import Declined, GraphlintError, first_line
from ...findings import Link as Outcome
from ...ir.mirror import Mirror, Ref
from ...reports.report import LintError
from ...rules.failures import Divergence, Mismatch, Unverified
from ..session import Session
from .programs import Differs

Result = TypeVar("Result")
#: Each of these costs one more run of the step.
MAX_SUSPECTS = 16
#: A large graph gets fewer: together, the runs take about this many nodes.
_NODES_REDONE = 2000


@dataclass
class Link(Generic[Result]):
    """One step of the toolchain. `name` is that of the program that it makes from `earlier`."""

    name: str
    stage: str
    earlier: Mirror
    #: Raises Differs, or Declined where a limit keeps it from telling. A bool says if it is proved.
    require_alike: Callable[[Result], object]
    #: Takes the step again, for steps that run passes.
    redo: Callable[[], Result] | None = None
    #: A link that shows the same mismatch and is quicker to take again.
    narrowed: Callable[[Mismatch], Link[Any]] | None = None
    #: What to try leaving out, where the step's passes cannot be watched.
    suspects: Callable[[Mismatch], Sequence[str]] | None = None


def compare(
    link: Link[Result], result: Result, is_told: bool = False
) -> tuple[Outcome, Mismatch | None]:
    """The one place where a limit becomes "unknown". Any other exception is graphlint's own."""
    try:
        try:
            proved = link.require_alike(result)
        except Differs as differs:
            example = differs.counterexample() if is_told else None
            mismatch = replace(differs.mismatch, counterexample=example)
            return Outcome("differs", mismatch.description), mismatch
    except Declined as limit:
        return Outcome("unknown", str(limit)), None
    except GraphlintError:
        raise
    except Exception as error:
        raise GraphlintError(
            f"graphlint itself failed while it compared the {link.name} program: {first_line(error)}"
        ) from error
    return Outcome("agrees", proved=proved if isinstance(proved, bool) else None), None


def settle(session: Session, link: Link[Result], result: Result) -> Result:
    """The result to go on with: the step's own, or one without the guilty pass."""
    session.progress(f"comparing the {link.name} program with the one before it")
    outcome, mismatch = compare(link, result, is_told=True)
    if not mismatch and session.settings.verify_each and not link.narrowed and not link.suspects:
        mismatch = _after_each_pass(session, link)
        outcome = Outcome("differs", mismatch.description) if mismatch else outcome
    with session.postponing_errors():
        if mismatch:
            outcome = replace(outcome, counterexample=mismatch.counterexample)
            mended = _tell(session, link, replace(mismatch, link=link.name))
            result, outcome = mended[0] if mended else (result, outcome)
        elif outcome.outcome == "unknown":
            tell_unverified(session, link.stage, Unverified(link.name, outcome.reason or ""))
    session.report.note_link(link.name, outcome)
    session.stop_at_errors()
    return result


def tell_unverified(session: Session, stage: str, unverified: Unverified) -> None:
    nothing = Mirror(stage, "aten", [], (), (), ())
    session.examine(nothing, session.context(failure=unverified), again=True)


def _tell(session: Session, link: Link[Result], mismatch: Mismatch) -> list[tuple[Result, Outcome]]:
    """Rules that know the cause speak first. Gives the mended result, if there is one."""
    graph = mismatch.graph or link.earlier
    if link.stage == "tosa":
        context = session.context(
            failure=Divergence(mismatch.description, mismatch.nodes), for_npu=True
        )
        found = session.examine(link.earlier, context, again=True).findings
        if example := mismatch.counterexample:
            for finding in (own for own in found if own.severity == "error"):
                finding.notes = {**finding.notes, "counterexample": example}
    left = (f for f in session.report.findings if not f.fixed)
    told = {f.rule for f in left if f.severity == "error" or f.rule in session.settings.severity}
    graph = replace(graph, stage=link.stage, name=link.earlier.name)
    mismatch = replace(
        mismatch, graph=graph, told=frozenset(told), guilty=cache(lambda: _guilty_pass(session, link, mismatch))
    )  # fmt: skip
    mended: list[tuple[Result, Outcome]] = []

    def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
        assert edited.edit and edited.edit.without_pass
        as_it_was = session.ledger.snapshot()
        try:
            mended.append(without(session, link, {edited.edit.without_pass}))
        except Declined:
            as_it_was()
            raise
        return Proof(replace(old))

    session.examine(graph, session.context(failure=mismatch), prover, again=True)
    return mended


def without(session: Session, link: Link[Result], passes: set[str]) -> tuple[Result, Outcome]:
    """The step's result without some passes. Raises Declined unless that is right."""
    result = _redone(session, link, passes)
    outcome, _ = compare(link, result)
    if outcome.outcome != "agrees":
        raise Declined(f"without {', '.join(sorted(passes))}: {outcome.reason}")
    return result, outcome


def _redone(session: Session, link: Link[Result], passes: set[str]) -> Result:
    assert link.redo
    try:
        with session.watcher.skipping(passes):
            return link.redo()
    except Exception as error:
        if not (isinstance(error, LintError) or raised_by_toolchain(error)):
            raise
        cause = (
            error.report.errors[0].message if isinstance(error, LintError) else first_line(error)
        )
        raise Declined(f"the lowering needs {', '.join(sorted(passes))}: {cause}") from error


def shows_mismatch(link: Link[Any]) -> bool:
    assert link.redo
    try:
        result = link.redo()
    except Exception as error:
        if not raised_by_toolchain(error):
            raise
        # Arm's passes need not take a program that they would never have been given.
        return False
    return compare(link, result)[1] is not None


def _steps(session: Session, link: Link[Any]) -> Steps:
    with session.watcher.recording(link.stage) as recording:
        _redone(session, link, set())
    return recording.steps


def _guilty_pass(session: Session, link: Link[Any], mismatch: Mismatch) -> str | None:
    """A pass without which the programs agree."""
    if mismatch.after_pass or not link.redo:
        return mismatch.after_pass
    session.progress("looking for the pass that brought the fault in")
    small = link.narrowed(mismatch) if link.narrowed else link
    try:
        suspects = (
            link.suspects(mismatch)
            if link.suspects
            else list(dict.fromkeys(_suspects(small.earlier, _steps(session, small), mismatch)))
        )
    except Declined:
        return None
    most = _NODES_REDONE // len(small.earlier.nodes) if link.stage == "tosa" else MAX_SUSPECTS
    most = min(max(most, 2), MAX_SUSPECTS)
    for suspect in suspects[:most]:
        try:
            without(session, small, {suspect})
        except Declined:
            continue
        return suspect
    return None


def _suspects(start: Mirror, steps: Steps, mismatch: Mismatch) -> Iterator[str]:
    """The passes that changed the wrong operator's line, then those that changed anything."""
    lines = {node.source for node in mismatch.nodes}
    graphs = [start, *(graph for _, graph in steps)]
    for keeps in (lambda node: node.source in lines, lambda _: True):
        outlines = [_outline(graph, keeps) for graph in graphs]
        yield from (name for (name, _), (a, b) in zip(steps, pairwise(outlines)) if a != b)
    # A pass can change a weight, and leave the graph as it is.
    yield from (name for name, _ in steps if len(steps) <= MAX_SUSPECTS)


def _outline(graph: Mirror, keeps: Callable[[Any], bool]) -> Sequence[Any]:
    """The operators without their names, which change each time that a pass traces the graph."""

    def plain(value: Any) -> Any:
        if isinstance(value, Ref):
            source = graph[value.name]
            while source.op in ("quantize", "dequantize"):
                source = graph.operand(source)
            return grid_of(graph[value.name]), source.op, source.source, source.type
        return tuple(map(plain, value)) if isinstance(value, tuple) else repr(value)

    return [(n.target, plain(tuple(n.args.values()))) for n in graph.nodes if n.inputs and keeps(n)]


def _after_each_pass(session: Session, link: Link[Any]) -> Mismatch | None:
    """A later pass may hide an earlier one's fault on these inputs."""
    if not link.redo:
        return None
    try:
        names = list(dict.fromkeys(name for name, _ in _steps(session, link)))
    except Declined:
        return None
    for count, name in enumerate(names[:-1], 1):
        try:
            result = _redone(session, link, set(names[count:]))
        except Declined:
            continue
        if mismatch := compare(link, result, is_told=True)[1]:
            return replace(mismatch, after_pass=name)
    return None
