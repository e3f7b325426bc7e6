"""The NPU's arithmetic, one function for each operation. Zero points are off the operands already."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from ..integers import images
from ..integers.primitives import (
    LOWEST,
    Array,
    Values,
    bit_length,
    convolved,
    divided,
    looked_up,
    matmul,
    padded,
    primitive,
    within,
    wrapped,
)
from ..integers.scaling import reciprocal, scaled, shifted_right
from ..ir.scale import Scale
from .isa import NotModelled
from .operations import Kernel, Table


@lru_cache(64)
def _interpolated(data: bytes) -> bytes:
    """A 16-bit table has 512 pairs of a base and a slope, and 7 bits of each value lie between them."""
    bases, slopes = np.frombuffer(data, "<i2").reshape(512, 2, 1).astype("<i4").transpose(1, 0, 2)
    return bytes((bases << 7) + slopes * np.arange(128, dtype="<i4"))


def through_table(values: Values, table: Table, data: bytes) -> Values:
    if table.reads[1] == "1":
        index = wrapped(values, dtype=table.reads) + 128 * (table.reads == "i1")
        return looked_up(index, entries=data, dtype=table.gives)
    index = wrapped(values, dtype="i2") + 2**15
    exact = looked_up(index, entries=_interpolated(data), dtype="<i4")
    return exact if table.gives[1] == "4" else np.clip(scaled(exact, Scale(1, 7)), -32768, 32767)


@cache
def built_in_curve() -> bytes:
    """Bases and slopes of the sigmoid less a half, in steps of 1/24, as TFLite's int16 kernels have.

    Each point is moved by half the error of the chords beside it.
    """
    sigmoid = 1 / (1 + np.exp(-np.arange(255) / 24))
    bend = sigmoid * (1 - sigmoid) * (1 - 2 * sigmoid) / 24**2
    half = [*(np.round(2**16 * (sigmoid - bend / 16)) - 2**15), 2**15 - 1, 2**15 - 1]
    points = np.array([*(-point for point in half[:0:-1]), *half])
    return np.stack([points[:-1], np.diff(points)], 1).astype("<i2").tobytes()


@primitive
def curved(values: Array, *, curve: str, data: bytes) -> Array:
    """The input is in steps of 1/12,288, and may be wider than 16 bits."""
    bits, pairs = (
        8 if curve == "tanh" else 9,
        np.frombuffer(data, "<i2").reshape(512, 2).astype(np.int64),
    )
    values = np.clip(values, -255 << bits, 255 << bits)
    base, slope = np.moveaxis(pairs[(values >> bits) + 256], -1, 0)
    exact = (base << bits) + slope * (values & (1 << bits) - 1) - (values < 0)
    return exact + 128 >> 8 if curve == "tanh" else np.clip(exact + 2**24 + 512 >> 10, 1, 32767)


def _framed(kernel: Kernel, image: Values, fill: int = 0) -> Values:
    """Just the pixels that the kernel meets, upscaled and padded."""
    window = kernel.window
    if window.upscale == 1:
        image = np.repeat(np.repeat(image, 2, 0), 2, 1)
    elif window.upscale:
        image = images.spread(image, (2, 2))
    sizes = [(n - 1) * s + k for n, s, k in zip(kernel.shape, window.stride, window.extent)]
    inner = [max(size - sum(pads), 0) for size, pads in zip(sizes, window.padding)]
    image = image[: inner[0], : inner[1]]
    if inner == sizes:
        return image
    before = [min(pads[0], size) for size, pads in zip(sizes, window.padding)]
    widths = [(first, size - first - own) for first, size, own in zip(before, sizes, inner)]
    return padded(image, widths=[*widths, (0, 0)], fill=fill)


def conv(kernel: Kernel, image: Values, weights: Values) -> Values:
    """Depthwise too."""
    window = kernel.window
    return convolved(
        _framed(kernel, image), weights, stride=window.stride, dilation=window.dilation
    )


def _pooled(pool: Callable[..., Values], kernel: Kernel, image: Values, fill: int = 0) -> Values:
    if kernel.window.dilation != (1, 1):
        raise NotModelled("a pool with a dilation")
    return pool(
        _framed(kernel, image, fill), kernel=kernel.window.extent, stride=kernel.window.stride
    )


def _sum(kernel: Kernel, image: Values) -> Values:
    return _pooled(images.summed, kernel, image)


def _max(kernel: Kernel, image: Values) -> Values:
    return _pooled(images.largest, kernel, image, LOWEST)


def _average(kernel: Kernel, image: Values) -> Values:
    """The hardware divides by the number of real pixels, through a reciprocal."""
    counts = np.maximum(_sum(kernel, np.ones((*image.shape[:2], 1), np.int64)), 1)
    return scaled(_sum(kernel, image), reciprocal(counts))


def _argmax(kernel: Kernel, image: Values) -> Values:
    """The index lies above the 16 bits of the value, which the shift then drops."""
    if min(kernel.window.taps) > 1 or kernel.scale[:2] != (1, 16):
        raise NotModelled("an argmax that keeps its value, or looks along two axes")
    return np.argmax(_pooled(images.windows, kernel, image, LOWEST), -1) << 16


POOLS: dict[str, Callable[[Kernel, Values], Values]] = {
    "sum": _sum,
    "max": _max,
    "min": lambda kernel, image: -_max(kernel, -image),
    "average": _average,
    "reduce_sum": lambda kernel, image: matmul(
        _sum(kernel, image), np.ones((image.shape[2], 1), np.int8)
    ),
    "argmax_x": _argmax,
    "argmax_y": _argmax,
}


def resize(kernel: Kernel, image: Values) -> Values:
    return images.resized(image, kernel.shape, kernel.sampling, kernel.mode) << 16


def _shift(amount: Values) -> Values:
    return within(amount, low=0, high=63, what="a shift by less than 0 or more than 63 bits")


def _divide(kernel: Kernel, a: Values, b: Values) -> Values:
    within(abs(b), low=1, high=2**32, what="a division by zero")
    return divided(a, b)


def _bits(kernel: Kernel, values: Values) -> Values:
    return wrapped(values, dtype=f"u{min(kernel.inputs[0].width, 4)}")


ELEMENTWISE: dict[str, Callable[..., Values]] = {
    "mul": lambda _, a, b: a * b,
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "min": lambda _, a, b: np.minimum(a, b),
    "max": lambda _, a, b: np.maximum(a, b),
    # Ethos-U85 scales its one operand in two ways, and U55 its result where that is negative.
    "lrelu": lambda _, a, *leak: np.where(a < 0, leak[0], a) if leak else a,
    "abs": lambda _, a: np.abs(a),
    "clz": lambda kernel, a: 32 - bit_length(_bits(kernel, a)),
    "shr": lambda kernel, a, b: shifted_right(a, _shift(b), rounding=kernel.scale.rounding),
    "shl": lambda _, a, b: a << _shift(b),
    "lsr": lambda kernel, a, b: shifted_right(_bits(kernel, a), _shift(b), rounding="floor"),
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
