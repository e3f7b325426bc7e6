"""Routes: where a value's elements come from, seen through views, permutes and their Q/DQ."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ..ir.mirror import Mirror, Node
from ..ir.operators import FRESH, is_view_or_copy, may_alias, permutation
from . import once
from .aliasing import can_move, escaping, is_steady
from .quantization import grid_of
from .shuffle import Shuffle, compose

MOVES = ("permute", "reshape", "identity")
#: A route that does not simplify starts afresh after this many shuffles, to keep the work linear.
_LONGEST = 6


@dataclass(frozen=True, slots=True)
class Route:
    """A value is `root`, reordered by `shuffles`.

    `last` is the route's latest permute or reshape. If `root` holds quantized integers, `around`
    is a dequantize and a quantize node that new moves have to stand between.
    """

    root: Node
    shuffles: tuple[Shuffle, ...] = ()
    last: Node | None = None
    around: tuple[Node, Node] | None = None
    rank: int = 0


@once
def routes(mirror: Mirror) -> dict[str, Route]:
    """The route of every value that is only another value moved."""
    found: dict[str, Route] = {}
    for node in mirror.nodes:
        if node.op in MOVES and (shuffle := _shuffle(mirror, node)) is not None:
            step = Route(mirror.operand(node), (shuffle,), node, None, len(node.shape or ()))
        elif node.op == "quantize" and (unit := _quantized_move(mirror, node, found)):
            step = unit
        else:
            continue
        earlier = found.get(step.root.name)
        if not earlier or len(earlier.shuffles) >= _LONGEST or not _same_grid(earlier, step):
            earlier = Route(step.root, rank=len(step.root.shape or ()))
        last = step.last if step.last and step.last.op != "identity" else earlier.last or step.last
        shuffles = compose(earlier.shuffles + step.shuffles)
        found[node.name] = Route(
            earlier.root, shuffles, last, step.around, max(earlier.rank, step.rank)
        )
    return found


def route_of(mirror: Mirror, node: Node) -> Route:
    return routes(mirror).get(node.name) or Route(node, rank=len(node.shape or ()))


def _same_grid(first: Route, second: Route) -> bool:
    grids = [route.around and grid_of(route.around[0]) for route in (first, second)]
    return grids[0] == grids[1]


def _shuffle(mirror: Mirror, node: Node) -> Shuffle | None:
    if not node.inputs or not can_move(mirror, node) or is_part_of_a_larger_call(mirror, node):
        return None
    if mirror.dialect == "aten" and _is_more_than_a_move(mirror, node):
        return None
    source = mirror.operand(node)
    if source.shape is None or node.shape is None or source.dtype != node.dtype or 0 in node.shape:
        return None
    if mirror.dialect == "edge" and (source.dim_order or node.dim_order):
        return None
    if node.op == "permute":
        order = permutation(node, len(source.shape))
        return None if order is None else Shuffle.of(source.shape, order)
    asks_for_layout = "channels_last" in str(node.args.get("memory_format"))
    return None if asks_for_layout or source.elements != node.elements else Shuffle()


def _is_more_than_a_move(mirror: Mirror, node: Node) -> bool:
    """`detach` ends a gradient. A copy that leaves the program keeps two tensors apart."""
    if "detach" in node.target:
        return True
    copies = not may_alias(node) or (is_view_or_copy(node) and _is_strided(mirror, node))
    return copies and node.name in escaping(mirror)


def _is_strided(mirror: Mirror, node: Node) -> bool:
    source = mirror.operand(node)
    return source.dim_order is not None or source.op not in (*MOVES, "input", *FRESH)


def _quantized_move(mirror: Mirror, quantize: Node, found: dict[str, Route]) -> Route | None:
    """Dequantize, move and quantize on one grid is a move of the integers."""
    grid = grid_of(quantize)
    inner = found.get(quantize.inputs[0]) if grid else None
    if not inner or inner.root.op != "dequantize" or grid_of(inner.root) != grid:
        return None
    if inner.root.dtype != "float32" or not is_steady(mirror, inner.root):
        return None
    integers = mirror.operand(inner.root)
    # The quantize node clamps whatever lies outside a narrow range.
    if grid and not grid.is_full and grid_of(integers) != grid:
        return None
    return Route(integers, inner.shuffles, inner.last, (inner.root, quantize), inner.rank)


@once
def _computing_calls(mirror: Mirror) -> Counter[str]:
    moving = (*MOVES, "quantize", "dequantize")
    return Counter(node.marks.call or "" for node in mirror.nodes if node.op not in moving)


def is_part_of_a_larger_call(mirror: Mirror, node: Node) -> bool:
    """Whether a decomposition made this move. Backends match such operators as a whole."""
    call = node.marks.call
    return mirror.dialect == "edge" and call is not None and call in _computing_calls(mirror)


@once
def route_ends(mirror: Mirror) -> dict[str, list[Node]]:
    """For each root, the moved values that something other than a move reads."""
    found, inner = routes(mirror), in_transit(mirror)
    ends: dict[str, list[Node]] = {}
    for name, route in found.items():
        if name not in inner:
            ends.setdefault(route.root.name, []).append(mirror[name])
    return ends


@once
def in_transit(mirror: Mirror) -> frozenset[str]:
    """Values that only carry a route on: nothing but later steps of it reads them."""
    found = routes(mirror)
    inner: set[str] = set()

    def continues(node: Node, user: Node) -> bool:
        if user.name in found:
            return user.inputs[0] == node.name and (
                node.name not in found
                or user.op == "quantize"
                or found[user.name].root is found[node.name].root
            )
        return user.op == "dequantize" and user.name in inner

    for node in reversed(mirror.nodes):
        users = mirror.users(node)
        if node.name in mirror.returned or not users or not all(continues(node, u) for u in users):
            continue
        if node.name in found or (
            node.op == "dequantize" and _ends_quantized(users, inner, mirror)
        ):
            inner.add(node.name)
    return frozenset(inner)


def _ends_quantized(users: list[Node], inner: set[str], mirror: Mirror) -> bool:
    waiting = list(users)
    while waiting:
        node = waiting.pop()
        if node.op != "quantize":
            if node.name not in inner:
                return False
            waiting += mirror.users(node)
    return True
