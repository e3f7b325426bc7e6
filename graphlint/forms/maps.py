"""Operators that are a fixed linear map, or a fixed choice of elements. The operator itself says which."""

from __future__ import annotations

import math

import numpy as np

from ..errors import Declined
from ..ir.mirror import Node
from ..tosa.ops import Array, dims, with_size
from .sketch import Sketch

_MAX_MATRIX = 2**20


def _through(s: Sketch, x: Node, axis: int, matrix: Array, is_last: bool) -> Node:
    if matrix.shape[0] == matrix.shape[1] and np.allclose(matrix, np.eye(len(matrix)), atol=1e-6):
        return x
    if matrix.size > _MAX_MATRIX:
        raise Declined("the matrix would be too large")

    def multiplied(line: Node) -> Node:
        product = s.linear(s.permute(line, dims(line), (0, 2, 1)), matrix, is_last)
        return s.permute(product, dims(product), (0, 2, 1))

    return s.along(x, axis, multiplied)


def as_matrices(s: Sketch) -> Node:
    """One matrix for each axis, read off the operator's answers to single rows of ones."""
    axes = len(dims(s.x)) - 2 if "upsample" in s.node.op else int(s.node.op[-2])
    size, x = dims(s.x)[-axes:], s.x
    flat = s.support.apply(s.editor.mirror, s.node, np.ones((1, 1, *size), np.float32))[0, 0]
    centre = np.unravel_index(flat.argmax(), flat.shape)
    for axis, length in enumerate(size):
        rows = np.eye(length, dtype=np.float32).reshape(
            length, 1, *with_size([1] * axes, axis, length)
        )
        answers = s.support.apply(
            s.editor.mirror, s.node, np.broadcast_to(rows, (length, 1, *size))
        )[:, 0]
        matrix = answers[(slice(None), *centre[:axis], slice(None), *centre[axis + 1 :])].T
        matrix = matrix / (flat[centre] if axis else 1)
        x = _through(s, x, axis - axes + len(dims(x)), matrix, axis == axes - 1)
    return x


def _picks(s: Sketch) -> list[Array]:
    """For each axis, the positions that the result takes, if they do not depend on the other axes'."""
    shape = dims(s.x)
    order = np.arange(math.prod(shape), dtype=np.float64).reshape(shape)
    taken = s.support.apply(s.editor.mirror, s.node, order)
    if taken.ndim != len(shape) or not taken.size:
        raise Declined("it changes the number of axes")
    sources = np.unravel_index(taken.astype(int), shape)
    picks = [
        source[(0,) * axis + (slice(None),) + (0,) * (len(shape) - axis - 1)]
        for axis, source in enumerate(sources)
    ]
    if not np.array_equal(order[np.ix_(*picks)], taken):
        raise Declined("its positions along one axis depend on another's")
    return picks


def as_slices(s: Sketch) -> Node:
    x = s.x
    for axis, picks in enumerate(_picks(s)):
        x = s.take(x, axis, picks)
    return x


def as_picking_matrices(s: Sketch) -> Node:
    x = s.x
    for axis, picks in enumerate(_picks(s)):
        x = _through(
            s, x, axis, (picks[:, None] == np.arange(dims(x)[axis])).astype(np.float32), False
        )
    return x


def patches_as_slices(s: Sketch) -> Node:
    """`F.unfold`: each position in the kernel is a strided slice of the image."""
    x = s.reshape(s.x, (-1, 1, *dims(s.x)[-2:]))
    for axis in (2, 3):
        kernel, gap, pad, step = (
            s.per_axis(k, 1, 2)[axis - 2] for k in ("kernel_size", "dilation", "padding", "stride")
        )
        length = dims(x)[axis] + 2 * pad
        starts = np.arange(0, length - (kernel - 1) * gap, step)
        x = s.window(x, axis, -pad, length)
        x = s.cat([s.take(x, axis, starts + tap * gap) for tap in range(kernel)], 1)
        x = s.reshape(x, (-1, 1, *dims(x)[2:]))
    return x


def windows_as_slices(s: Sketch) -> Node:
    """`Tensor.unfold`."""
    axis = s.argument("dimension") % len(dims(s.x))
    return windows(s, axis, s.argument("size"), s.argument("step"))


def windows(s: Sketch, axis: int, size: int, step: int) -> Node:
    """With the axis in rows of one step, a window is a few rows side by side."""
    before, length, after = dims(s.x)[:axis], dims(s.x)[axis], dims(s.x)[axis + 1 :]
    count, rows = (length - size) // step + 1, -(-size // step)
    inner = [math.prod(after)] if math.prod(after) > 1 else []
    x = s.window(s.x, axis, 0, (count + rows - 1) * step)
    x = s.reshape(x, (math.prod(before), count + rows - 1, step, *inner))
    widths = [min(step, size - row * step) for row in range(rows)]
    x = s.cat([s.narrow(s.narrow(x, 1, row, count), 2, 0, n) for row, n in enumerate(widths)], 2)
    x = s.permute(x, dims(x), (0, 1, 3, 2)) if inner else x
    return s.reshape(x, (*before, count, *after, size))


def quarter_turns(s: Sketch) -> Node:
    """`rot90`."""
    x, axes = s.x, [axis % len(dims(s.x)) for axis in s.argument("dims", (0, 1))]
    turns = s.argument("k", 1) % 4
    for axis in ((), axes[1:], axes, axes[:1])[turns]:
        x = s.take(x, axis, np.arange(dims(x)[axis])[::-1])
    swapped = dict(zip(axes, axes[::-1])) if turns % 2 else {}
    return s.permute(x, dims(x), [swapped.get(axis, axis) for axis in range(len(dims(x)))])
