"""Settling one link: compare, let the rules name the cause, and find the pass at fault."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

from ...analysis.history import Steps
from ...analysis.quantization import grid_of
from ...errors import Declined
from ...findings import Link as Outcome
from ...ir.mirror import Mirror, Ref
from ...rules.failures import Divergence, Mismatch, Unverified
from ..verify.link import Link, Result, compare
from .attempt import Attempt, only_proposals

#: Each of these costs one more run of the passes.
MAX_SUSPECTS = 16
#: A large graph gets fewer: together, the runs take about this many nodes.
_NODES_REDONE = 2000


def settle(attempt: Attempt, link: Link[Result], result: Result) -> None:
    attempt.progress(f"comparing the {link.name} program with the one before it")
    outcome, mismatch = compare(link, result, with_example=True)
    if not mismatch and attempt.settings.verify_each:
        mismatch = _after_each_pass(attempt, link)
    with attempt.postponing_errors():
        if mismatch:
            outcome = Outcome("differs", mismatch.description, None, mismatch.counterexample)
            _report(attempt, link, replace(mismatch, link=link.name))
        elif outcome.outcome == "unknown":
            report_unverified(attempt, link.stage, Unverified(link.name, outcome.reason or ""))
    attempt.report.note_link(link.name, outcome)
    attempt.stop_at_errors()


def report_unverified(attempt: Attempt, stage: str, unverified: Unverified) -> None:
    nothing = Mirror(stage, "aten", [], (), (), ())
    attempt.examine(nothing, attempt.context(failure=unverified), again=True)


def _report(attempt: Attempt, link: Link[Any], mismatch: Mismatch) -> None:
    """Rules that know the cause come first."""
    if link.stage == "tosa":
        divergence = Divergence(mismatch.description, mismatch.nodes)
        context = attempt.context(failure=divergence, for_npu=True)
        for finding in attempt.examine(link.earlier, context, again=True).findings:
            if mismatch.counterexample and finding.severity == "error":
                finding.notes["counterexample"] = mismatch.counterexample
    left, graded = attempt.so_far().failing("warning"), attempt.settings.severity
    reported = frozenset(f.rule for f in left if f.severity == "error" or f.rule in graded)
    graph = replace(mismatch.graph or link.earlier, stage=link.stage, name=link.earlier.name)
    guilty = cache(partial(_guilty_pass, attempt, link, mismatch))
    mismatch = replace(mismatch, graph=graph, reported=reported, guilty=guilty)
    attempt.examine(graph, attempt.context(failure=mismatch), only_proposals, again=True)


def _without(
    attempt: Attempt, link: Link[Any], passes: Collection[str], with_example: bool = False
) -> tuple[Outcome, Mismatch | None]:
    assert link.run_passes
    try:
        return compare(link, attempt.trial(link.run_passes, passes), with_example)
    except Declined as crash:
        return Outcome("unknown", str(crash)), None


def _guilty_pass(attempt: Attempt, link: Link[Any], mismatch: Mismatch) -> str | None:
    """A pass without which the programs agree."""
    *smaller, whole = link.narrowed(mismatch) if link.narrowed else [link]
    if mismatch.after_pass or not whole.run_passes:
        return mismatch.after_pass
    attempt.progress("looking for the pass that brought the fault in")
    small = next((own for own in smaller if _without(attempt, own, ())[1]), whole)
    assert small.run_passes
    steps = attempt.graphs_after_passes(small.run_passes, link.stage)
    most = _NODES_REDONE // len(small.earlier.nodes) if link.stage == "tosa" else MAX_SUSPECTS
    suspects = list(dict.fromkeys(_suspects(small.earlier, steps, mismatch)))
    suspects = suspects[: min(max(most, 2), MAX_SUSPECTS)]
    return next((s for s in suspects if _without(attempt, small, [s])[0].outcome == "agrees"), None)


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


def _after_each_pass(attempt: Attempt, link: Link[Any]) -> Mismatch | None:
    """A later pass may hide an earlier one's fault on these inputs."""
    steps = attempt.graphs_after_passes(link.run_passes, link.stage) if link.run_passes else ()
    names = list(dict.fromkeys(name for name, _ in steps))
    for count, name in enumerate(names[:-1], 1):
        if mismatch := _without(attempt, link, names[count:], with_example=True)[1]:
            return replace(mismatch, after_pass=name)
    return None
