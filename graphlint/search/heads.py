"""Groups of channels, such as attention's heads, that convolutions write and read with no transpose."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from itertools import islice, permutations

from ..analysis.moves import route_of
from ..analysis.shuffle import Shuffle
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rewrite.relayout import reroot
from ..tosa import convolutions, ops
from .channels import split_off_channels
from .parts import Axis, Cut, finest, in_parts, operand_axes, result_axis
from .transposes import MAX_AXIS

MAX_HEADS = 16
MAX_KERNEL = 64


def attentions(mirror: Mirror) -> Iterator[Cut]:
    """From each matmul over heads, all that computes one head without the others.

    Its batch may hold the heads of several windows or images.
    """
    taken: set[str] = set()
    for node in (n for n in mirror.nodes if n.op == "matmul" and n.name not in taken):
        batch = ops.dims(node)[0]
        for heads in (count for count in range(MAX_HEADS, 1, -1) if batch % count == 0):
            if cut := _by_heads(mirror, node, heads):
                taken.update(cut)
                yield cut
                break


def _by_heads(mirror: Mirror, product: Node, heads: int) -> Cut | None:
    """None unless that many heads are the channels of the convolutions before the matmul."""
    with contextlib.suppress(Declined):
        axis = Axis(0, ops.dims(product)[0] // heads)
        cut = _with_producers(mirror, _with_readers(mirror, product, axis))
        convolved = {axis for name, axis in cut.items() if mirror[name].op == "conv2d"}
        return cut if convolved == {Axis(3)} and finest(mirror, cut) == heads else None
    return None


def _with_readers(mirror: Mirror, product: Node, heads: Axis) -> dict[str, Axis]:
    """Up to the convolution that mixes the heads."""
    cut = {product.name: heads}
    for node in mirror.nodes[mirror.position[product.name] + 1 :]:
        read = next((name for name in node.inputs if name in cut), None)
        if read is None or node.op == "conv2d":
            continue
        if (axis := result_axis(mirror, node, mirror[read], cut[read])) is not None:
            wanted = zip(node.inputs, operand_axes(mirror, node, axis))
            cut |= {node.name: axis} if all(cut.get(name, at) == at for name, at in wanted) else {}
    return cut


def _with_producers(mirror: Mirror, cut: dict[str, Axis]) -> Cut:
    """Back to the convolutions that make the heads."""
    for node in reversed(mirror.nodes[: max(map(mirror.position.__getitem__, cut))]):
        readers = mirror.users(node)
        if node.name in cut or not node.inputs or node.name in mirror.returned:
            continue
        if any(reader.name not in cut or reader.op == "conv2d" for reader in readers):
            continue
        wanted = {
            axis
            for reader in readers
            for name, axis in zip(reader.inputs, operand_axes(mirror, reader, cut[reader.name]))
            if name == node.name
        }
        if len(wanted) == 1 and (axis := wanted.pop()) is not None:
            with contextlib.suppress(Declined):
                operand_axes(mirror, node, axis)
                cut[node.name] = axis
    return cut


def head_by_head(mirror: Mirror, family: str | None, cut: Cut) -> Editor:
    """Vela fuses what lies around a matmul only where that has no batch."""
    return in_parts(mirror, cut, finest(mirror, cut), family)


def into_kernel(mirror: Mirror, convolution: Node, choice: int) -> Editor | None:
    """A pointwise convolution reads heads that lie one above the other, with a kernel that tall.

    Where several factors make up the heads, `choice` picks one of their orders.
    """
    value, readers = mirror.operand(convolution), mirror.users(convolution)
    route, depth = route_of(mirror, value), ops.dims(value)[-1]
    if not convolutions.is_pointwise(convolution) or len(route.shuffles) != 1 or depth == 1:
        return None
    if [reader.op for reader in readers] != ["rescale"] or convolution.name in mirror.returned:
        return None
    sizes, order, first = split_off_channels(route.shuffles[0].inverse, depth)
    *outer, inner = (piece for piece in order if piece >= first)
    heads, pixels = depth // sizes[inner], math.prod(sizes[:first])
    rows = next(islice(permutations(outer), choice, None), None)
    if not rows or order[-1] != inner or heads > MAX_KERNEL or pixels > MAX_AXIS:
        return None
    editor, weight = Editor(mirror), ops.array(convolution.args["weight"])
    stacked = Shuffle.of(sizes, [*rows, *range(first), inner])
    image = build.move(editor, value, [stacked], (1, heads, pixels, sizes[inner]))
    kernel = weight.reshape(-1, *sizes[first:]).transpose(
        0, *(1 + piece - first for piece in (*rows, inner))
    )
    tall, shape = (
        ops.constant(kernel.reshape(len(weight), heads, 1, -1)),
        (1, 1, pixels, len(weight)),
    )
    summed = editor.copy(convolution, [image], shape, weight=tall, dilation=(1, 1))
    reroot(editor, readers[0], editor.copy(readers[0], [summed], shape), [])
    return editor
