"""Regions of operators that work in any layout, and the layouts worth trying for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from ..ir.sizes import Shape, Size, product
from .aliasing import can_move
from .moves import in_transit, route_ends, route_of, routes
from .quantization import grid_of
from .shuffle import Shuffle, refine

#: TOSA operators that treat some axes specially and do not mind where those axes are.
AXIS_OPERATORS = TOSA_REDUCTIONS | {"cat", "slice", "pad", "reverse", "tile"}
_ACCUMULATING = ("conv2d", "depthwise_conv2d", "conv3d", "transpose_conv2d", "matmul", "resize")

#: A factor of one axis: the axis, and the factor's place among those that the axis is split into.
Piece = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    """Each axis is split into factors, and each new axis is a group of those."""

    splits: tuple[Shape, ...]
    groups: tuple[tuple[Piece, ...], ...]

    def size(self, shape: Shape, piece: Piece) -> Size:
        axis, index = piece
        return (
            shape[axis]
            if len(self.splits[axis]) == 1 or shape[axis] == 1
            else self.splits[axis][index]
        )

    def apply(self, shape: Shape) -> tuple[Shuffle, Shape]:
        """How a tensor of the region has to move, and the shape that it gets."""
        return _applied(self, (1,) * (len(self.splits) - len(shape)) + shape)

    def place(self, axis: int) -> int | None:
        """Where an axis that stands alone has gone."""
        return self.groups.index(((axis, 0),)) if ((axis, 0),) in self.groups else None


@lru_cache(maxsize=1024)
def _applied(layout: Layout, shape: Shape) -> tuple[Shuffle, Shape]:
    wanted = [piece for group in layout.groups for piece in group]
    stored = sorted(wanted)
    shuffle = Shuffle.of([layout.size(shape, p) for p in stored], [stored.index(p) for p in wanted])
    return shuffle, tuple(product(layout.size(shape, p) for p in group) for group in layout.groups)


@dataclass
class Region:
    """Connected operators of one rank. `sources` are the values that they read from outside."""

    mirror: Mirror
    members: list[Node]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.members)

    @cached_property
    def sources(self) -> list[Node]:
        read = dict.fromkeys(name for node in self.members for name in node.inputs)
        return [self.mirror[name] for name in read if name not in self.names]

    @cached_property
    def ends(self) -> list[Node]:
        """The moved values that start from a member."""
        return [end for node in self.members for end in route_ends(self.mirror).get(node.name, ())]

    @cached_property
    def shapes(self) -> set[Shape]:
        rank = len(self.members[0].shape or ())
        shapes = {node.shape for node in self.members + self.sources if node.shape is not None}
        return {(1,) * (rank - len(shape)) + shape for shape in shapes}

    @cached_property
    def frame(self) -> Shape:
        return tuple(next((s for s in sizes if s != 1), 1) for sizes in zip(*self.shapes))

    @cached_property
    def fixed(self) -> frozenset[int]:
        """Axes that may move, but not be split or merged."""
        uneven = (i for i, sizes in enumerate(zip(*self.shapes)) if len(set(sizes) - {1}) > 1)
        special = (axis for node in self.members for axis in _special_axes(self.mirror, node))
        return frozenset((*uneven, *special))

    def layouts(self) -> list[Layout]:
        """The layouts in which one of the moves at the region's border would vanish."""
        wishes: dict[tuple[Shape, Shuffle, Shape], None] = {}
        for node in self.sources + self.ends:
            route = route_of(self.mirror, node)
            if route.root is node or len(route.shuffles) > 1:
                continue
            shuffle, root, moved = (*route.shuffles, Shuffle())[0], route.root.shape, node.shape
            assert root is not None and moved is not None
            if route.root.name in self.names:
                wishes[root, shuffle, moved] = None
            else:
                wishes[moved, shuffle.inverse, root] = None
        found = (self.layout_for(*wish) for wish in list(wishes)[:MAX_WISHES])
        return list(dict.fromkeys(filter(None, found)))

    def layout_for(self, shape: Shape, shuffle: Shuffle, aim: Shape) -> Layout | None:
        """The layout that reorders a tensor of `shape` by `shuffle`, shaped like `aim` if it can be."""
        frame = self.frame
        shape = (1,) * (len(frame) - len(shape)) + shape
        pieces = _pieces(shape, shuffle, aim)
        if pieces is None:
            return None
        sizes, axes, groups = pieces
        splits = tuple(tuple(sizes[i] for i in axis) or (frame[a],) for a, axis in enumerate(axes))
        if any(len(splits[axis]) > 1 for axis in self.fixed):
            return None
        piece_of = {i: (a, n) for a, axis in enumerate(axes) for n, i in enumerate(axis)}
        absent = [
            [(a, 0)]
            for a, axis in enumerate(axes)
            if not axis and (frame[a] != 1 or a in self.fixed)
        ]
        wanted = [[piece_of[i] for i in group] for group in groups]
        exact = [run for group in absent + wanted for run in self._runs(group) or [()]]
        limit = max(4, len(frame)) if self.mirror.dialect == "tosa" else max(len(frame), len(aim))
        if len(exact) > limit:
            exact = [group for group in exact if group]
        if len(exact) > limit:
            exact = self._runs([piece for group in exact for piece in group])
        return Layout(splits, tuple(exact)) if 0 < len(exact) <= limit else None

    def _runs(self, pieces: Sequence[Piece]) -> list[tuple[Piece, ...]]:
        """Cut a group wherever its factors would not broadcast alike."""
        runs: list[tuple[Piece, ...]] = []
        for piece in pieces:
            axes = (runs[-1][-1][0], piece[0]) if runs else None
            if axes and self.fixed.isdisjoint(axes) and self._alike(*axes):
                runs[-1] += (piece,)
            else:
                runs.append((piece,))
        return runs

    def _alike(self, first: int, second: int) -> bool:
        return all((shape[first] == 1) == (shape[second] == 1) for shape in self.shapes)


#: Each layout costs a pass over the region, so a region with a huge border tries only so many.
MAX_WISHES = 12


def _pieces(
    shape: Shape, shuffle: Shuffle, aim: Shape
) -> tuple[list[Size], list[list[int]], list[list[int]]] | None:
    """Factors that both `shape` and the shuffled `aim` are made of, and each one's axes."""
    first = refine(shape, shuffle.sizes if shuffle else [product(shape)])
    if first is None:
        return None
    sizes, axes, atoms = first
    order = [piece for atom in shuffle.order or (0,) for piece in atoms[atom]]
    second = refine([sizes[piece] for piece in order], aim)
    if second is None:
        return sizes, axes, [[piece] for piece in order]
    finer, parts, groups = second
    parts_of = dict(zip(order, parts))
    return finer, [[part for piece in axis for part in parts_of[piece]] for axis in axes], groups


def _special_axes(mirror: Mirror, node: Node) -> Iterable[int]:
    if node.op not in AXIS_OPERATORS:
        return ()
    if "axis" in node.args:
        return (node.args["axis"],)
    pairs = enumerate(zip(mirror.operand(node).shape or (), node.shape or ()))
    return (axis for axis, (before, after) in pairs if before != after)


def regions(mirror: Mirror, also: frozenset[str] = frozenset()) -> Iterator[Region]:
    """Regions of elementwise operators, and of the TOSA operators in `also`."""
    members = _members(mirror, also)
    seen: set[str] = set()
    for first in members.values():
        if first.name in seen:
            continue
        seen.add(first.name)
        found = [first]
        for node in found:
            for other in mirror.operands(node) + mirror.users(node):
                joins = other.name in members and len(other.shape or ()) == len(node.shape or ())
                if joins and other.name not in seen:
                    seen.add(other.name)
                    found.append(other)
        yield Region(mirror, sorted(found, key=lambda node: mirror.position[node.name]))


def _members(mirror: Mirror, also: frozenset[str]) -> dict[str, Node]:
    moved, passing = routes(mirror), in_transit(mirror)
    plain = {node.name for node in mirror.nodes if _is_flexible(mirror, node, also)}
    members: dict[str, Node] = {}
    for node in mirror.nodes:
        # A quantize or dequantize node belongs to the operator that it encloses.
        if node.op == "quantize":
            free = node.name not in moved and (node.inputs[0] in plain or node.inputs[0] in moved)
        elif node.op == "dequantize":
            readers = (u.name in plain or u.name in moved for u in mirror.users(node))
            free = node.name not in passing and node.name not in mirror.returned and all(readers)
        else:
            free = False
        if node.name in plain or (free and grid_of(node) and _has_plain_shape(mirror, node)):
            members[node.name] = node
    return members


def _is_flexible(mirror: Mirror, node: Node, also: frozenset[str]) -> bool:
    if not (node.op in ELEMENTWISE or node.op in also) or not _has_plain_shape(mirror, node):
        return False
    if mirror.dialect != "tosa":
        return True
    data_operands = len(node.args["operands"])
    if node.args.get("per_channel") or len(node.inputs) != data_operands:
        return False
    return mirror.operand(node).op not in _ACCUMULATING or node.op != "rescale"


def _has_plain_shape(mirror: Mirror, node: Node) -> bool:
    if not node.shape or 0 in node.shape or not node.inputs or not can_move(mirror, node):
        return False
    if mirror.dialect == "edge" and any(n.dim_order for n in (node, *mirror.operands(node))):
        return False
    return mirror.dialect == "tosa" or node.elements != 1
