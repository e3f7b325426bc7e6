"""Rewrites that leave fewer views and permutes, found without asking any backend."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..analysis import once
from ..analysis.layouts import Region, regions
from ..analysis.moves import route_ends, routes
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from .editor import Editor
from .relayout import Claims, relayout, shorten


@dataclass(frozen=True)
class Shortcut:
    """`editor` replaces the moves in `before` by those in `after`."""

    editor: Editor
    before: list[Node]
    after: list[Node]


@once
def shortcuts(mirror: Mirror) -> list[Shortcut]:
    """Shortcuts that do not touch each other. Taking them may open up more."""
    claims = Claims()
    found: list[Shortcut] = []

    def take(editor: Editor, reshapes_count: bool = True) -> bool:
        gone, born = editor.outcome()
        before, after = (_moves(editor, nodes) for nodes in (gone, born))
        if not _is_shorter(before, after, reshapes_count) or not claims.admit(gone, born):
            return False
        before.sort(key=lambda node: mirror.position[node.name])
        found.append(Shortcut(editor, before, after))
        return True

    for ends in route_ends(mirror).values():
        # Routes that share their first steps may only get shorter together.
        if not any(map(take, _shortened(mirror, ends))) and len(ends) > 1:
            for end in ends:
                any(map(take, _shortened(mirror, [end])))
    for region in regions(mirror):
        if len(region.ends) + sum(node.name in routes(mirror) for node in region.sources) > 1:
            is_chain = len(region.ends) == 1 and sum(n.elements != 1 for n in region.sources) == 1
            any(take(editor, is_chain) for editor in _relaid(region))
    return found


def _shortened(mirror: Mirror, ends: Sequence[Node]) -> Iterator[Editor]:
    with contextlib.suppress(Declined):
        editor = shorten(mirror, ends)
        # Backends limit the rank of a permute, and the model's own ranks are known to pass.
        allowed = max(4, *(routes(mirror)[end.name].rank for end in ends))
        if all(len(node.shape or ()) <= allowed for node in editor.added.values()):
            yield editor


def _relaid(region: Region) -> Iterator[Editor]:
    border = region.sources + region.ends
    allowed = max(
        4, len(region.frame), *(r.rank for n in border if (r := routes(region.mirror).get(n.name)))
    )
    for layout in region.layouts():
        with contextlib.suppress(Declined):
            editor = relayout(region, layout)
            if all(len(node.shape or ()) <= allowed for node in editor.added.values()):
                yield editor


def _moves(editor: Editor, nodes: Sequence[Node]) -> list[Node]:
    moves = [node for node in nodes if node.op in ("permute", "reshape")]
    return [node for node in moves if editor[node.inputs[0]].op != "const"]


def _is_shorter(before: Sequence[Node], after: Sequence[Node], reshapes_count: bool) -> bool:
    """A lone reshape, or a lone permute of unit axes, costs nothing and is left alone."""
    old, new = (sum(node.op == "permute" for node in moves) for moves in (before, after))
    if new > old or len(after) > len(before) + (old - new):
        return False
    if len(after) < len(before):
        return new < old or (reshapes_count and len(before) > 1)
    return new < old and old > 1
