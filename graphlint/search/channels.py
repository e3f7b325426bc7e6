"""Moves that a convolution's constant weights can absorb, and slices that can move ahead of moves."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..analysis.moves import Route, route_of
from ..analysis.shuffle import Shuffle, inverted, permuted, refine
from ..errors import Declined
from ..ir.mirror import Constant, Mirror, Node
from ..ir.sizes import static
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rewrite.relayout import reroot
from ..tosa import ops
from .transposes import gather_order, whole_sizes

_AFTER_CONVOLUTION = ("rescale", "table", "clamp")


def convolution_chain(mirror: Mirror, value: Node) -> list[Node] | None:
    """The convolution that makes a value, and the rescale and activations after it."""
    chain = [value]
    while chain[0].op in _AFTER_CONVOLUTION and len(chain[0].inputs) == 1:
        chain.insert(0, mirror.operand(chain[0]))
    alone = all(len(mirror.users(n)) == 1 and n.name not in mirror.returned for n in chain[:-1])
    return chain if chain[0].op == "conv2d" and len(chain[0].inputs) == 1 and alone else None


def of_channels(node: Node, channels: ops.Array) -> dict[str, Constant]:
    """What a convolution or a rescale stores for these output channels."""
    per_channel = ("multiplier", "shift") if node.args.get("per_channel") else ()
    stored = {
        key: ops.array(node.args[key])
        for key in ("weight", "bias", *per_channel)
        if key in node.args
    }
    return {key: ops.constant(data[channels]) for key, data in stored.items() if len(data) > 1}


def pick_channels(editor: Editor, chain: Sequence[Node], channels: ops.Array) -> Node:
    """A convolution chain that computes just these output channels, in this order."""
    value, pixels = editor.mirror.operand(chain[0]), ops.dims(chain[0])[:-1]
    for node in chain:
        value = editor.copy(node, [value], (*pixels, len(channels)), **of_channels(node, channels))
    return value


def split_off_channels(shuffle: Shuffle, channels: int) -> tuple[tuple[int, ...], list[int], int]:
    """A shuffle with the source's channels as factors of their own, and how many others there are."""
    sizes = whole_sizes(shuffle)
    common = refine(sizes, (math.prod(sizes) // channels, channels))
    if common is None:
        raise Declined("the move cuts across the channels")
    pieces, atoms, (pixels, _) = common
    return (
        static(tuple(pieces)) or (),
        [p for atom in shuffle.order for p in atoms[atom]],
        len(pixels),
    )


def _sort_channels(shuffle: Shuffle, channels: int) -> tuple[ops.Array, Shuffle]:
    """Reorder the source's channels beforehand, so that the shuffle leaves their order alone."""
    sizes, order, first = split_off_channels(shuffle, channels)
    inner = [piece for piece in order if piece >= first]
    within = Shuffle.of(sizes[first:], [piece - first for piece in inner])
    if not within:
        raise Declined("the channels are in order already")
    source = [*range(first), *inner]
    place = inverted(source)
    rest = Shuffle.of(permuted(sizes, source), [place[piece] for piece in order])
    return gather_order(within, channels), rest


def into_producer(mirror: Mirror, end: Node) -> Editor:
    """Have the convolution before a route write its channels in the order that the route gives."""
    route = route_of(mirror, end)
    chain = convolution_chain(mirror, route.root)
    if not chain or len(route.shuffles) != 1:
        raise Declined("no convolution makes this value")
    editor = Editor(mirror)
    channels, rest = _sort_channels(route.shuffles[0], ops.dims(route.root)[-1])
    shorter = Route(pick_channels(editor, chain, channels), (rest,) if rest else ())
    editor.replace(end, build.follow(editor, shorter, ops.dims(end), route.last or end))
    return editor


def into_reader(mirror: Mirror, convolution: Node) -> Editor:
    """Have a convolution read its channels in the order that they have before its route."""
    value = mirror.operand(convolution)
    route = route_of(mirror, value)
    if len(route.shuffles) != 1:
        raise Declined("no move leads to this convolution")
    editor = Editor(mirror)
    channels, rest = _sort_channels(route.shuffles[0].inverse, ops.dims(value)[-1])
    shorter = Route(route.root, (rest.inverse,) if rest else ())
    moved = build.follow(editor, shorter, ops.dims(value), route.last or value)
    weight = ops.constant(ops.array(convolution.args["weight"])[..., channels])
    editor.replace(convolution, editor.copy(convolution, [moved], weight=weight))
    return editor


def slice_first(editor: Editor, piece: Node, into_weights: bool) -> None:
    """Take a slice from the root of its operand's route, and move only what it keeps."""
    source = editor.mirror.operand(piece)
    route, shape = route_of(editor.mirror, source), ops.dims(source)
    narrowed = [axis for axis, size in enumerate(ops.dims(piece)) if size != shape[axis]]
    if len(narrowed) != 1 or len(route.shuffles) > 1 or len(piece.inputs) != 1:
        raise Declined("only slices of one axis are moved")
    (axis,) = narrowed
    shuffle = (*route.shuffles, Shuffle((math.prod(shape),), (0,)))[0]
    view = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    common = refine(shuffle.result, view)
    if common is None:
        raise Declined("the slice cuts across the move")
    pieces, atoms, (_, (outermost, *_), _) = common
    sizes = list(static(tuple(pieces)) or ())
    unit = shape[axis] // sizes[outermost]
    start, length = piece.args["start"][axis], ops.dims(piece)[axis]
    if start % unit or length % unit:
        raise Declined("the slice cuts across the move")
    stored = [p for atom in inverted(shuffle.order) for p in atoms[atom]]
    rows = math.prod(sizes[p] for p in stored[: stored.index(outermost)])
    inner = math.prod(sizes[p] for p in stored[stored.index(outermost) + 1 :])
    window = start // unit * inner, length // unit * inner
    taken = _take_columns(editor, route.root, rows, *window, into_weights)
    sizes[outermost] = length // unit
    reroot(editor, piece, taken, [Shuffle.of(permuted(sizes, stored), inverted(stored))])


def _take_columns(
    editor: Editor, root: Node, rows: int, start: int, length: int, into_weights: bool
) -> Node:
    """Some columns of a value that is seen as a matrix with `rows` rows."""
    shape = ops.dims(root)
    columns = math.prod(shape) // rows
    if into_weights:
        chain = convolution_chain(editor.mirror, root)
        if not chain or shape[-1] % columns:
            raise Declined("the slice does not pick a convolution's channels")
        channels = np.arange(shape[-1]).reshape(-1, columns)[:, start : start + length]
        return pick_channels(editor, chain, channels.ravel())
    for axis in range(len(shape)):
        unit = math.prod(shape[axis + 1 :])
        if unit * shape[axis] == columns and start % unit == length % unit == 0:
            return ops.narrow(editor, root, axis, start // unit, length // unit)
    return ops.narrow(editor, build.reshape(editor, root, (1, 1, rows, columns)), 3, start, length)
