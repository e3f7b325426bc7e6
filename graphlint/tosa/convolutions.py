"""What rewrites of convolutions share: their kernels, their borders and the operators fused to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..rewrite.editor import Editor
from . import ops

#: The dense form of a depthwise kernel grows with the square of its channels.
_MAX_DENSE_CHANNELS = 64


def kernel_size(node: Node) -> tuple[int, ...]:
    shape = ops.array(node.args["weight"]).shape
    return shape[:2] if node.op == "depthwise_conv2d" else shape[1:3]


def weight_zero(node: Node) -> int:
    """The stored weight that adds nothing to a sum."""
    return int(ops.array(node.args["weight_zp"]).item())


def dense_weight(node: Node) -> ops.Array:
    """The OHWI kernel with which a plain convolution computes the same."""
    weight = ops.array(node.args["weight"])
    if node.op != "depthwise_conv2d":
        return weight
    *kernel, channels, multiplier = weight.shape
    if channels > _MAX_DENSE_CHANNELS:
        raise Declined("a dense kernel would be too large")
    dense = np.full((channels, multiplier, *kernel, channels), weight_zero(node), weight.dtype)
    for channel in range(channels):
        dense[channel, ..., channel] = weight[:, :, channel].transpose(2, 0, 1)
    return dense.reshape(-1, *kernel, channels)


def plain_copy(
    editor: Editor, node: Node, value: Node, weight: ops.Array, shape: Sequence[int] | None = None,
    **changes: object,
) -> Node:  # fmt: skip
    """A CONV2D with the arguments of `node`, which may be another kind of convolution."""
    args = {key: arg for key, arg in node.args.items() if key not in ("operands", "out_pad")}
    args |= {"weight": ops.constant(weight), **changes}
    made = ops.operator(editor, "CONV2D", [value], shape or ops.dims(node), node.dtype, **args)
    return editor.update(made, source=node.source)


def bordered(editor: Editor, value: Node, padding: Sequence[int], convolution: Node) -> Node:
    """An image with zero points added at its top, bottom, left and right. Negative amounts cut."""
    for axis in (1, 2):
        before, after = (max(-amount, 0) for amount in padding[2 * axis - 2 : 2 * axis])
        value = ops.narrow(editor, value, axis, before, ops.dims(value)[axis] - before - after)
    added = [0, 0, *(max(amount, 0) for amount in padding), 0, 0]
    return ops.pad(editor, value, added, convolution.args["input_zp"])


class Border(NamedTuple):
    """The transposes between a pad and its convolution, and the top, bottom, left and right."""

    moves: Sequence[Node]
    convolution: Node
    amounts: Sequence[int]


def border_of(mirror: Mirror, pad: Node) -> Border | None:
    """None unless all that a pad does is put zero points around one convolution's image."""
    sides = list(zip(pad.args["padding"][::2], pad.args["padding"][1::2]))
    path = [pad]
    while path[-1] is pad or path[-1].op == "permute":
        if len(readers := mirror.users(path[-1])) != 1 or path[-1].name in mirror.returned:
            return None
        path += readers
        sides = [sides[axis] for axis in path[-1].args.get("perms", range(len(sides)))]
    reader = path[-1]
    if reader.op not in ("conv2d", "depthwise_conv2d") or len(reader.inputs) != 1:
        return None
    if any(sides[0] + sides[3]) or pad.args["pad_const"].data != reader.args["input_zp"].data:
        return None
    return Border(path[1:-1], reader, sides[1] + sides[2])


def epilogue(mirror: Mirror, convolution: Node) -> list[Node]:
    """The rescale after a convolution, and the activations that the NPU applies along with it."""
    chain = [convolution]
    while len(readers := mirror.users(chain[-1])) == 1 and chain[-1].name not in mirror.returned:
        wanted = ("clamp", "table") if len(chain) > 1 else ("rescale",)
        if readers[0].op not in wanted or len(readers[0].inputs) > 1:
            break
        chain += readers
    if len(chain) == 1:
        raise Declined("no single rescale reads the convolution")
    return chain[1:]


def finish(editor: Editor, sums: Node, chain: Sequence[Node], copies: int = 1) -> Node:
    """An epilogue after other sums, whose channels are the old ones `copies` times over."""
    for node in chain:
        per_channel = ("multiplier", "shift") if node.args.get("per_channel") else ()
        tiled = {key: ops.tiled(node.args[key], copies) for key in per_channel}
        sums = editor.copy(node, [sums], sums.shape, **tiled)
    return sums


def cropped(editor: Editor, value: Node, start: Sequence[int], like: Node) -> Node:
    """The part of an image that begins at a row and column, and is as large as `like`."""
    size = ops.dims(like)
    if size == ops.dims(value):
        return value
    return ops.operator(editor, "SLICE", [value], size, start=(0, *start, 0), size=size)


def is_pointwise(node: Node) -> bool:
    return (*kernel_size(node), *node.args["stride"]) == (1, 1, 1, 1) and not any(node.args["pad"])
