"""Choose layouts for whole regions, absorb moves into weights, then rewrite what is left."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from graphlint.analysis.layouts import AXIS_OPERATORS, Layout, Region, regions
from graphlint.analysis.moves import Route, route_ends, route_of, routes
from graphlint.analysis.shuffle import Shuffle, permuted
from graphlint.ir.operators import TOSA_REDUCTIONS
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer
from graphlint.rewrite import build
from graphlint.rewrite.relayout import relayout, reroot, shorten
from graphlint.rules.costs import cycles_by_node, total
from graphlint.search import channels, gathers, heads
from graphlint.search.descent import (
    MAX_ROUNDS,
    Proposer,
    attempts,
    improve,
    objection_to,
)
from graphlint.search.rerouting import SWAP, is_second_factor, rewrite_route, swapped
from graphlint.tosa import ops
from graphlint.tosa.windows import is_wide
from graphlint.vela.oracle import Oracle

from .costly_rescale import as_tables

Places = Iterator[Iterable[Editor]]
LAYOUTS_PRICED = 2
KERNELS_PRICED = 2
LARGE_REGION = 100
FIRST_PLANS = 2
FURTHER_PLANS = 6
DEAR_SHARE = 0.1


@fixer("costly-transpose", phase=Phase.TRANSPOSES)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    assert context.oracle
    by_heads = partial(_attentions, context.oracle)
    # A table that did not fuse into a batch of heads may fuse into one head.
    tables = partial(as_tables, context.oracle.worker)
    improve(
        editor, context, _shuffled_channels, _early_slices, by_heads, _layouts, tables, rounds=2
    )
    start, structure = editor.mirror, (_early_slices, _layouts, _absorbed_moves)
    _search(editor, context, *structure, _operand_orders)
    # Until its transposes have their cheapest form, a matmul is priced too high, and a swap only seems to pay.
    if _matmuls(editor.mirror) != _matmuls(start):
        _search(unswapped := Editor(start), context, *structure)
        if not objection_to(unswapped.finish(), editor.finish(), context):
            editor.continue_from(unswapped.finish())


def _search(editor: Editor, context: Context, *structure: Proposer) -> None:
    assert context.oracle
    improve(editor, context, *structure, rounds=MAX_ROUNDS)
    improve(editor, context, partial(_cheaper_routes, context.oracle), final=True)
    improve(editor, context, partial(_further_routes, context), final=True)


def _matmuls(mirror: Mirror) -> set[str]:
    return {node.name for node in mirror.nodes if node.op == "matmul"}


def _shuffled_channels(mirror: Mirror) -> Places:
    for web in gathers.webs(mirror):
        yield attempts(partial(gathers.in_nhwc, mirror), [web])


def _attentions(oracle: Oracle, mirror: Mirror) -> Places:
    for cut in heads.attentions(mirror):
        yield attempts(partial(heads.head_by_head, mirror, oracle.family), [cut])


def _early_slices(mirror: Mirror) -> Places:
    """All slices of one value move together: the old moves only go when the last one does."""
    by_root: dict[str, list[Node]] = {}
    for node in mirror.nodes:
        if node.op == "slice":
            by_root.setdefault(route_of(mirror, mirror.operand(node)).root.name, []).append(node)

    def hoist(slices: list[Node], into_weights: bool) -> Editor | None:
        if not into_weights and not any(node.inputs[0] in routes(mirror) for node in slices):
            return None
        editor = Editor(mirror)
        for node in slices:
            channels.slice_first(editor, node, into_weights)
        return editor

    for slices in by_root.values():
        yield attempts(partial(hoist, slices), (True, False))


def _layouts(mirror: Mirror) -> Places:
    seen: set[frozenset[str]] = set()
    for also in (TOSA_REDUCTIONS, AXIS_OPERATORS):
        for region in regions(mirror, also):
            if region.names not in seen:
                seen.add(region.names)
                tried = attempts(partial(relayout, region), _wishes(region))
                tried = filter(partial(_is_worth_pricing, region), tried)
                ranked = sorted(((_saving(e), i, e) for i, e in enumerate(tried)), reverse=True)
                yield [editor for saving, _, editor in ranked[:LAYOUTS_PRICED] if saving > 0]


def _wishes(region: Region) -> list[Layout]:
    """The NPU reads a matmul's second operand transposed, so that layout is worth a try too."""
    layouts = region.layouts()
    for node in (*region.members, *region.ends):
        route = Route(node) if node.name in region.names else route_of(region.mirror, node)
        if is_second_factor(region.mirror, node) and len(both := swapped(route, node)) < 2:
            batch, rows, columns = ops.dims(node)
            wish = route.root.shape or (), (*both, Shuffle())[0], (batch, columns, rows)
            layouts += filter(None, [region.layout_for(*wish)])
    return list(dict.fromkeys(layouts))


def _saving(editor: Editor) -> float:
    """A rough guess, only to choose which layouts Vela is asked about."""
    gone, born = editor.outcome()
    mirror = editor.mirror
    factors = [mirror[name] for name in editor.replaced if is_second_factor(mirror, mirror[name])]
    swaps = [editor[editor.resolve(node.name)] for node in factors]
    cancelled = sum(_effort(editor, node) for node in swaps if node.args.get("perms") == SWAP)
    return (
        sum(map(partial(_effort, editor), gone))
        - sum(map(partial(_effort, editor), born))
        + 2 * cancelled
    )


def _is_worth_pricing(region: Region, editor: Editor) -> bool:
    """A residual stream is one region through the whole model, and a few reshapes do not pay for that."""
    gone, born = (sum(n.bytes for n in side if n.op == "permute") for side in editor.outcome())
    return len(region.members) <= LARGE_REGION or gone > born


def _effort(editor: Editor, node: Node) -> float:
    if not node.inputs or editor[node.inputs[0]].op == "const":
        return 0
    if node.op == "reshape":
        return node.bytes / 8
    if node.op == "permute":
        return node.bytes * 2
    *outer, depth = ops.dims(node) or (1,)
    return 0 if is_wide(node) else math.prod(outer) * math.ceil(depth / 16) * 4


def _absorbed_moves(mirror: Mirror) -> Places:
    for end in _moved(mirror):
        yield attempts(partial(channels.into_producer, mirror), [end])
        readers = [
            node for node in mirror.users(end) if node.op == "conv2d" and len(node.inputs) == 1
        ]
        yield [
            *attempts(partial(channels.into_reader, mirror), readers),
            *attempts(
                lambda way: heads.into_kernel(mirror, *way),
                itertools.product(readers, range(KERNELS_PRICED)),
            ),
        ]


def _operand_orders(mirror: Mirror) -> Places:
    """A @ B is the transpose of B' @ A', which pays when the operands arrive transposed."""

    def swap(rescale: Node) -> Editor:
        editor, product = Editor(mirror), mirror.operand(rescale)
        operands = [
            build.permute(editor, factor, SWAP) for factor in mirror.operands(product)[::-1]
        ]
        shape = permuted(ops.dims(product), SWAP)
        zero_points = {"a_zp": product.args["b_zp"], "b_zp": product.args["a_zp"]}
        result = editor.copy(rescale, [editor.copy(product, operands, shape, **zero_points)], shape)
        reroot(editor, rescale, result, [Shuffle.of(shape, SWAP)])
        return editor

    for node in mirror.nodes:
        if node.op == "rescale" and not node.args["per_channel"] and len(node.inputs) == 1:
            product = mirror.operand(node)
            if product.op == "matmul" and len(product.inputs) == 2:
                yield attempts(swap, [node])


def _moved(mirror: Mirror) -> list[Node]:
    return [end for ends in route_ends(mirror).values() for end in ends]


def _by_plan(
    oracle: Oracle, mirror: Mirror, end: Node, choice: int | None, swap: bool = False
) -> Editor | None:
    editor = Editor(mirror)
    return editor if rewrite_route(editor, end, oracle, choice, swap) else None


def _further_routes(context: Context, mirror: Mirror) -> Places:
    """Where a move is still dear, its first plans may have needed too much SRAM."""
    assert context.oracle
    cycles = cycles_by_node(mirror, context)
    dear = DEAR_SHARE * sum(cycles.values())
    for end in _moved(mirror):
        if total(cycles, _steps_to(mirror, end)) > dear:
            by_plan = partial(_by_plan, context.oracle, mirror, end)
            yield attempts(by_plan, range(FIRST_PLANS, FIRST_PLANS + FURTHER_PLANS))


def _steps_to(mirror: Mirror, node: Node) -> Iterator[Node]:
    while node.name in routes(mirror):
        yield node
        node = mirror.operand(node)


def _cheaper_routes(oracle: Oracle, mirror: Mirror) -> Places:
    for end in _moved(mirror):
        yield [
            *attempts(partial(shorten, mirror), [[end]]),
            *attempts(partial(_by_plan, oracle, mirror, end), range(FIRST_PLANS)),
            *attempts(
                partial(_by_plan, oracle, mirror, end, swap=True),
                (0, None) * is_second_factor(mirror, end),
            ),
        ]
