"""The search behind every cost fix: fixers propose rewrites, Vela estimates them, and only gains are kept."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, TypeVar

from ..analysis.shrinking import refusals
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import permutation
from ..rewrite.editor import Editor
from ..rewrite.relayout import Claims
from ..rules import Context, Fault
from ..rules.forms import Form, Rewrite, rewrites_of
from ..rules.services import LaterTransposes
from ..tosa import ops
from ..tosa.windows import structure, window
from ..vela.oracle import Oracle
from ..vela.price import Price
from .objective import objection
from .rerouting import with_cheapest_transposes

#: A rewrite must save this share of its window's cycles: less is noise in the estimate.
MIN_GAIN = 0.01
MAX_ROUNDS = 12
#: How often a search may ask about the whole graph while it looks for the rewrites that hurt.
MAX_RETRIALS = 10

#: Yields, for each place, rewrites of which at most one can be made.
Proposer = Callable[[Mirror], Iterable[Iterable[Editor]]]
T = TypeVar("T")


def attempts(make: Callable[[T], Editor | None], choices: Iterable[T]) -> Iterator[Editor]:
    """The rewrites that `make` does not decline."""
    for choice in choices:
        with contextlib.suppress(Declined):
            if editor := make(choice):
                yield editor


def offer_forms(
    editor: Editor, faults: Sequence[Fault], context: Context, forms: Iterable[Form | Rewrite]
) -> None:
    """Try every form on the first node of each fault, and keep what Vela prices lowest."""
    names, rewrites = [fault.nodes[0].name for fault in faults], rewrites_of(forms)
    improve(
        editor, context, lambda m: (rewritten(m, m[n], rewrites) for n in names if n in m.by_name)
    )


def rewritten(mirror: Mirror, node: Node, rewrites: Iterable[Rewrite]) -> Iterator[Editor]:
    return attempts(lambda rewrite: rewrite(mirror, node), rewrites)


def objection_to(new: Mirror, old: Mirror, context: Context) -> str | None:
    """Why a whole graph may not take another's place, by Vela's prices."""
    oracle = context.oracle
    assert oracle
    stock = oracle.try_price(context.before) if context.before else None
    new_price, old_price = prices_of((new, old), context)
    return objection(new_price, old_price, stock, context)


def prices_of(mirrors: Sequence[Mirror], context: Context) -> list[Price | None]:
    oracle = context.oracle
    assert oracle
    wanted = mirrors
    if context.ask(LaterTransposes):
        wanted = [mirror.analysis(with_cheapest_transposes, oracle) for mirror in mirrors]
    # The next rule reads the first graph's price as it is, so that is compiled alongside.
    prices = oracle.prices([*wanted, mirrors[0]])[:-1]
    return [price if isinstance(price, Price) else None for price in prices]


@dataclass(frozen=True)
class _Offer:
    editor: Editor
    gone: Sequence[Node]
    born: Sequence[Node]
    gain: float
    kind: Any


def improve(
    editor: Editor, context: Context, *proposers: Proposer, rounds: int = 1, final: bool = False
) -> None:
    """Make the proposed rewrites that lower the cycles of the whole graph.

    Unless this is the `final` search, graphs are priced with their cheapest transposes, so
    that a good structure is not judged by a bad way to write those.
    """
    if context.oracle is None or editor.mirror.dialect != "tosa":
        raise Declined(
            "this fix needs Vela's estimates, so it is made only in a lowering for Ethos-U"
        )
    search = _Search(context.without(LaterTransposes) if final else context, context.oracle)
    start = editor.mirror
    result = search.run(start, proposers, rounds, careful=False)
    if result is not start and not search.is_better(result, start):
        result = search.run(start, proposers, rounds, careful=True)
    if result is not start:
        editor.continue_from(result)
    else:
        editor.refusal = search.objection or "no other form takes fewer cycles by Vela's estimate"


class _Search:
    def __init__(self, context: Context, oracle: Oracle) -> None:
        self.context, self.oracle = context, oracle
        self.retrials = MAX_RETRIALS
        self.objection: str | None = None
        self.banned: set[Any] = set()

    def run(
        self, mirror: Mirror, proposers: Sequence[Proposer], rounds: int, careful: bool
    ) -> Mirror:
        # Where a place's best rewrite is ruled out, its second best gets a turn.
        for _ in range(rounds + 2 * careful):
            start, banned = mirror, len(self.banned)
            for proposer in proposers:
                offers = self.offers(mirror, proposer)
                offers = self.harmless(mirror, offers) if careful else offers
                mirror = _applied(mirror, offers)
            if mirror is start and len(self.banned) == banned:
                break
        return mirror

    def offers(self, mirror: Mirror, proposer: Proposer) -> list[_Offer]:
        places = [list(filter(None, map(self.windows, place))) for place in proposer(mirror)]
        self.oracle.prices_by_structure(
            [part for place in places for _, old, new in place for part in old + new]
        )
        best = []
        for place in places:
            priced = list(filter(None, starmap(self.offer, place)))
            best += [max(priced, key=lambda offer: offer.gain)] if priced else []
        claims = Claims()
        return [o for o in sorted(best, key=lambda o: -o.gain) if claims.admit(o.gone, o.born)]

    def windows(self, editor: Editor) -> tuple[_Offer, list[Mirror], list[Mirror]] | None:
        """An offer that has no gain yet, with the graphs that price it: before the edit, and after."""
        gone, born = editor.outcome()
        before, after = window(editor, gone, born)
        after = fold_moved_constants(after)
        kind = structure(before), structure(after)
        if kind[0] == kind[1] or kind in self.banned:
            return None
        return _Offer(editor, gone, born, 0, kind), self.variants(before), self.variants(after)

    def offer(self, offer: _Offer, *sides: Sequence[Mirror]) -> _Offer | None:
        prices = map(self.oracle.prices_by_structure, sides)
        old, new = (
            min((p.estimate.cycles for p in side if p), default=math.inf) for side in prices
        )
        return replace(offer, gain=old - new) if new < old * (1 - MIN_GAIN) < math.inf else None

    def variants(self, mirror: Mirror) -> list[Mirror]:
        return (
            [mirror, with_cheapest_transposes(mirror, self.oracle)]
            if self.context.ask(LaterTransposes)
            else [mirror]
        )

    def is_better(self, new: Mirror, old: Mirror) -> bool:
        reason = objection_to(new, old, self.context)
        self.objection = reason or self.objection
        return not reason

    def harmless(self, mirror: Mirror, offers: list[_Offer]) -> list[_Offer]:
        """Windows cannot see everything. Halve the offers until those that hurt are found."""
        kinds: dict[Any, list[_Offer]] = {}
        for offer in offers:
            kinds.setdefault(offer.kind, []).append(offer)
        kept: list[_Offer] = []
        best = mirror

        def attempt(group: Sequence[Any]) -> None:
            nonlocal kept, best
            if self.retrials <= 0:
                return
            tried = kept + [offer for kind in group for offer in kinds[kind]]
            if not self.is_better(trial := _applied(mirror, tried), best):
                self.retrials -= 1
                raise Declined(self.objection)
            kept, best = tried, trial

        self.banned.update(kind for kind, _ in refusals(list(kinds), attempt, MAX_RETRIALS))
        return kept


def _applied(mirror: Mirror, offers: Sequence[_Offer]) -> Mirror:
    editor = Editor(mirror)
    for offer in offers:
        editor.merge(offer.editor)
    return fold_moved_constants(editor.finish()) if offers else mirror


def fold_moved_constants(mirror: Mirror) -> Mirror:
    """A constant is stored in the layout that its reader needs."""
    editor = Editor(mirror)
    for node in mirror.nodes:
        source = (
            editor[editor.resolve(node.inputs[0])] if node.op in ("permute", "reshape") else None
        )
        if source and source.op == "const" and source.dtype in ops.NUMPY_TYPES:
            values = ops.array(source.args["value"])
            values = (
                values.transpose(permutation(node, values.ndim)) if node.op == "permute" else values
            )
            editor.replace(
                node, ops.const_node(editor, ops.constant(values.reshape(ops.dims(node))), node)
            )
    return editor.finish() if editor else mirror
