"""The NPU's arithmetic, one function for each operation. Zero points are off the operands already."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import product

import numpy as np

from .isa import NotModelled
from .memory import Array
from .operations import Kernel, Scale, Table


def scaled(values: Array, scale: Scale) -> Array:
    multiplier, shift, rounding, early = scale
    if np.ndim(shift) == 0 and shift == 0:
        return values if multiplier == 1 else values * multiplier
    whole = (np.int64(1) << shift) - np.int64(1)
    nudge = (np.int64(1) << np.maximum(shift - 1, 0)) * (shift > 0)
    if rounding == "floor":
        nudge = 0
    elif rounding == "to_zero":
        nudge = np.where(values < 0, whole, 0)
    elif rounding == "symmetric":
        nudge = nudge - (values < 0) * (shift > 0)
    elif rounding != "natural":
        first = (shift > 31 - early) * np.int64((1 << 30) >> early)
        nudge = nudge + (first if rounding == "double_up" else np.where(values < 0, -first, first))
    result = values * multiplier
    result += nudge
    result >>= shift
    return result


def looked_up(values: Array, table: Table, data: Array) -> Array:
    """A 16-bit table has 512 pairs of a base and a slope, and 7 bits of each value lie between them."""
    if table.reads[1] == "1":
        return data.view(table.gives).take(values + 128 * (table.reads == "i1"), mode="wrap")
    pairs = (
        data.view("<i2").reshape(512, 2).astype(np.int64).take((values >> 7) + 256, 0, mode="wrap")
    )
    exact = (pairs[..., 0] << 7) + pairs[..., 1] * (values & 127)
    return exact if table.gives[1] == "4" else np.clip(exact + 64 >> 7, -32768, 32767)


@cache
def built_in_curve() -> Array:
    """Bases and slopes of the sigmoid less a half, in steps of 1/24, as TFLite's int16 kernels have.

    Each point is moved by half the error of the chords beside it.
    """
    sigmoid = 1 / (1 + np.exp(-np.arange(255) / 24))
    bend = sigmoid * (1 - sigmoid) * (1 - 2 * sigmoid) / 24**2
    half = [*(np.round(2**16 * (sigmoid - bend / 16)) - 2**15), 2**15 - 1, 2**15 - 1]
    points = np.array([*(-point for point in half[:0:-1]), *half])
    return np.stack([points[:-1], np.diff(points)], 1).astype("<i2").view(np.uint8).ravel()


def curved(values: Array, curve: str, data: Array) -> Array:
    """The input is in steps of 1/12,288, and may be wider than 16 bits."""
    bits, pairs = 8 if curve == "tanh" else 9, data.view("<i2").reshape(512, 2).astype(np.int64)
    values = np.clip(values, -255 << bits, 255 << bits)
    base, slope = np.moveaxis(pairs[(values >> bits) + 256], -1, 0)
    exact = (base << bits) + slope * (values & (1 << bits) - 1) - (values < 0)
    return exact + 128 >> 8 if curve == "tanh" else np.clip(exact + 2**24 + 512 >> 10, 1, 32767)


def _taps(image: Array, kernel: Kernel, fill: int = 0) -> Iterator[tuple[int, int, Array]]:
    """For each tap of the kernel, the pixels that it meets."""
    window, (height, width, _) = kernel.window, kernel.shape
    if window.upscale:
        image = image.repeat(2, 0).repeat(2, 1)
        if window.upscale == 2:
            image[1::2] = image[:, 1::2] = 0
    (down, across), ((top, bottom), (left, right)) = window.stride, window.padding
    rows, columns = (height - 1) * down + 1, (width - 1) * across + 1
    if top or bottom or left or right:
        size = rows + window.extent[0] - 1, columns + window.extent[1] - 1
        inner = image[: max(size[0] - top - bottom, 0), : max(size[1] - left - right, 0)]
        image = np.full((*size, image.shape[2]), fill, image.dtype)
        image[top : top + inner.shape[0], left : left + inner.shape[1]] = inner
    for y, x in product(*map(range, window.taps)):
        row, column = y * window.dilation[0], x * window.dilation[1]
        yield y, x, image[row : row + rows : down, column : column + columns : across]


def conv(kernel: Kernel, image: Array, weights: Array) -> Array:
    """Sums stay below 2**53, so float64 is exact, and it has BLAS."""
    taps, depth = _taps(image.astype(np.float64), kernel), image.shape[2]
    parts = (
        pixels.reshape(-1, depth) @ weights[:, y, x].astype(np.float64).T for y, x, pixels in taps
    )
    return reduce(operator.iadd, parts).astype(np.int64).reshape(kernel.shape)


def depthwise(kernel: Kernel, image: Array, weights: Array) -> Array:
    fits = kernel.inputs[0].width == 1 and weights[0].size < 2**14
    image = image.astype(np.int32) if fits else image
    parts = (pixels * weights[:, y, x, 0] for y, x, pixels in _taps(image, kernel))
    return reduce(operator.iadd, parts).astype(np.int64)


def _sum(kernel: Kernel, image: Array) -> Array:
    return reduce(np.add, (pixels for *_, pixels in _taps(image, kernel)))


def _max(kernel: Kernel, image: Array) -> Array:
    return reduce(np.maximum, (pixels for *_, pixels in _taps(image, kernel, -(2**40))))


def average(kernel: Kernel, image: Array) -> Array:
    """The hardware divides by the number of real pixels, through a reciprocal."""
    count = np.maximum(_sum(kernel, np.ones_like(image[..., :1])), 1)
    bits = np.ceil(np.log2(count)).astype(np.int64)
    return scaled(_sum(kernel, image), Scale((((1 << 30) + 1) << bits) // count, 30 + bits))


def _argmax(kernel: Kernel, image: Array) -> Array:
    """The index lies above the 16 bits of the value, which the shift then drops."""
    if min(kernel.window.taps) > 1 or kernel.scale[:2] != (1, 16):
        raise NotModelled("an argmax that keeps its value, or looks along two axes")
    return np.stack([pixels for *_, pixels in _taps(image, kernel, -(2**40))]).argmax(0) << 16


POOLS: dict[str, Callable[[Kernel, Array], Array]] = {
    "sum": _sum,
    "max": _max,
    "min": lambda kernel, image: -_max(kernel, -image),
    "average": average,
    "reduce_sum": lambda kernel, image: _sum(kernel, image).sum(2, keepdims=True),
    "argmax_x": _argmax,
    "argmax_y": _argmax,
}


def resize(kernel: Kernel, image: Array) -> Array:
    for axis, (parts, offset, step) in enumerate(kernel.sampling):
        index, part = np.divmod(offset + step * np.arange(kernel.shape[axis]), parts)
        near, far = (image.take(index + later, axis, mode="clip") for later in (0, 1))
        part = part.reshape(-1, *[1] * (2 - axis))
        if kernel.mode == "bilinear":
            image = near * (parts - part) + far * part
        else:
            image = np.where(2 * part >= parts, far, near) if kernel.mode == "nearest" else near
    return image << 16


def _shift(amount: Array) -> Array:
    if amount.min() < 0 or amount.max() > 63:
        raise NotModelled("a shift by less than 0 or more than 63 bits")
    return amount


def _divide(kernel: Kernel, a: Array, b: Array) -> Array:
    if not b.all():
        raise NotModelled("a division by zero")
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


def _bits(kernel: Kernel, values: Array) -> Array:
    return values & (1 << 8 * min(kernel.inputs[0].width, 4)) - 1


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "mul": lambda _, a, b: a * b,
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "min": lambda _, a, b: np.minimum(a, b),
    "max": lambda _, a, b: np.maximum(a, b),
    # Ethos-U85 scales its one operand in two ways, and U55 its result where that is negative.
    "lrelu": lambda _, a, *leak: np.where(a < 0, leak[0], a) if leak else a,
    "abs": lambda _, a: np.abs(a),
    "clz": lambda kernel, a: 32 - np.frexp(_bits(kernel, a))[1].astype(np.int64),
    "shr": lambda kernel, a, b: scaled(a + 0 * b, Scale(1, _shift(b), kernel.scale.rounding)),
    "shl": lambda _, a, b: a << _shift(b),
    "lsr": lambda kernel, a, b: _bits(kernel, a) >> _shift(b),
    "div": _divide,
    "eq": lambda _, a, b: (a == b) * -1,
    "ne": lambda _, a, b: (a != b) * -1,
    "ge": lambda _, a, b: (a >= b) * -1,
    "gt": lambda _, a, b: (a > b) * -1,
    "and": lambda _, a, b: a & b,
    "or": lambda _, a, b: a | b,
    "xor": lambda _, a, b: a ^ b,
    "not": lambda _, a: ~a,
    "and_not": lambda _, a, b: a & ~b,
}
