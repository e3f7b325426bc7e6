"""Connected reshapes, permutes, slices and concatenations that only pick and order each pixel's channels.

A channel shuffle is one. Written for NCHW, each takes several transposes; in NHWC it takes none.
What a web does is found by running it on the positions of the elements.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import networkx as nx
import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rewrite.relayout import replace_value
from ..tosa import ops

_MOVES = "reshape", "permute", "slice", "cat"
#: A gather is a convolution with a matrix of up to this many columns.
MAX_CHANNELS = 1024


def webs(mirror: Mirror) -> Iterator[list[Node]]:
    """Those that both transpose and join."""
    moves = {n.name for n in mirror.nodes if n.op in _MOVES and n.dtype == "int8" and n.inputs}
    for names in nx.weakly_connected_components(mirror.graph.subgraph(moves)):
        web = sorted((mirror[name] for name in names), key=lambda n: mirror.position[n.name])
        if {"permute", "cat"} <= {node.op for node in web}:
            yield web


@dataclass(frozen=True)
class _Picked:
    """Each element of a value, as a position in an NHWC image that is built if it is needed."""

    image: Callable[[], Node]
    shape: tuple[int, ...]
    positions: ops.Array

    def channels(self, positions: ops.Array) -> ops.Array | None:
        """The channels that these positions pick, if they go through the pixels alike and in order."""
        pixels, depth = math.prod(self.shape[:-1]), self.shape[-1]
        if positions.size % pixels or depth > MAX_CHANNELS:
            return None
        rows = positions.reshape(pixels, -1) - np.arange(pixels)[:, None] * depth
        return rows[0] if (rows == rows[0]).all() and rows[0].max() < depth else None


def in_nhwc(mirror: Mirror, web: list[Node]) -> Editor:
    editor, names = Editor(mirror), {node.name for node in web}
    picked: dict[str, _Picked] = {}
    for node in web:
        for source in (o for o in mirror.operands(node) if o.name not in picked):
            picked[source.name] = _whole(source)
        picked[node.name] = _moved(editor, node, [picked[name] for name in node.inputs])
    for node in web:
        own, readers = picked[node.name], [u for u in mirror.users(node) if u.name not in names]
        channels = own.channels(own.positions) if readers else None
        if channels is None or len(channels) != ops.dims(node)[-1] or node.op == "cat":
            continue
        if all(map(_takes_any_channels, readers)) and len(set(channels)) == len(channels):
            image = build.reshape(editor, own.image(), (*ops.dims(node)[:-1], own.shape[-1]))
            for reader in readers:
                editor.replace(reader, _widened(editor, reader, image, channels))
        else:
            gathered = _gathered(editor, own.image(), channels)
            replace_value(editor, node, build.reshape(editor, gathered, ops.dims(node)))
    return editor


def _whole(value: Node) -> _Picked:
    shape = ops.dims(value)
    if len(shape) != 4 or value.op == "const":
        raise Declined("the web does not start from images")
    return _Picked(lambda: value, shape, np.arange(math.prod(shape), dtype=np.int32).reshape(shape))


def _moved(editor: Editor, node: Node, operands: list[_Picked]) -> _Picked:
    if len(operands) != len(node.args["operands"]):
        raise Declined("a parameter is computed")
    if node.op == "cat":
        return _joined(editor, node, operands)
    (source,), shape = operands, ops.dims(node)
    if node.op == "reshape":
        positions = source.positions.reshape(shape)
    elif node.op == "permute":
        positions = source.positions.transpose(node.args["perms"])
    else:
        window = (slice(start, start + size) for start, size in zip(node.args["start"], shape))
        positions = source.positions[tuple(window)]
    return _Picked(source.image, source.shape, positions)


def _joined(editor: Editor, node: Node, operands: list[_Picked]) -> _Picked:
    """A new image, with the channels of each operand in the order in which they already lie."""
    pixels, picks = operands[0].shape[:-1], []
    for operand in operands:
        channels = operand.channels(np.unique(operand.positions))
        if channels is None or operand.shape[:-1] != pixels:
            raise Declined("the web joins something other than channels")
        picks.append(channels)
    depth, offset, positions = sum(map(len, picks)), 0, []
    for operand, channels in zip(operands, picks):
        pixel, channel = np.divmod(operand.positions, operand.shape[-1])
        positions.append(pixel * depth + offset + np.searchsorted(channels, channel))
        offset += len(channels)

    @cache
    def image() -> Node:
        return ops.concat(
            editor, [_gathered(editor, o.image(), c) for o, c in zip(operands, picks)], 3
        )

    return _Picked(image, (*pixels, depth), np.concatenate(positions, node.args["axis"]))


def _gathered(editor: Editor, image: Node, channels: ops.Array) -> Node:
    if (np.diff(channels) == 1).all():
        return ops.narrow(editor, image, 3, int(channels[0]), len(channels))
    matrix = np.eye(ops.dims(image)[-1], dtype=np.int8)[channels]
    return ops.picked_by(editor, image, matrix[:, None, None])


def _takes_any_channels(node: Node) -> bool:
    is_stored = node.op == "conv2d" and len(node.inputs) == 1
    return is_stored and not ops.array(node.args["weight_zp"]).any()


def _widened(editor: Editor, convolution: Node, image: Node, channels: ops.Array) -> Node:
    """The convolution on all of an image's channels, with weights of zero for the others."""
    weight = ops.array(convolution.args["weight"])
    wide = np.zeros((*weight.shape[:-1], ops.dims(image)[-1]), weight.dtype)
    wide[..., channels] = weight
    return editor.copy(convolution, [image], weight=ops.constant(wide))
