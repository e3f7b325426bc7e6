"""Pools and resizes of tensors whose last axes are height, width and depth."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from .primitives import Pair, Values, convolved, padded, primitive, taps


def summed(image: Values, *, kernel: Sequence[int], stride: Pair) -> Values:
    if tuple(kernel) == (1, 1):
        return image[..., :: stride[0], :: stride[1], :]
    return convolved(image, np.ones((1, *kernel, 1), np.int8), stride=stride)


def windows(image: Values, *, kernel: Sequence[int], stride: Pair) -> Values:
    """Each window's pixels, along a new last axis."""
    return np.stack([pixels for *_, pixels in taps(image, kernel, stride)], -1)


@primitive
def largest(image: Values, *, kernel: Sequence[int], stride: Pair) -> Values:
    return reduce(np.maximum, (pixels for *_, pixels in taps(image, kernel, stride)))


def spread(image: Values, stride: Pair) -> Values:
    """Each pixel is followed by zeros, so that the next lies `stride` further."""
    *outer, height, width, depth = image.shape
    apart = image.reshape((*outer, height, 1, width, 1, depth))
    widths = (0, stride[0] - 1), (0, 0), (0, stride[1] - 1), (0, 0)
    wide = padded(apart, widths=widths, fill=0)
    return wide.reshape((*outer, height * stride[0], width * stride[1], depth))


def resized(
    image: Values, size: Sequence[int], sampling: Sequence[tuple[int, int, int]], mode: str
) -> Values:
    """Along each axis, pixel `i` is taken at `(offset + i * step) / parts`.

    `bilinear` does not divide by the parts. Any other mode but `nearest` takes the pixel before.
    """
    for axis, count, (parts, offset, step) in zip((-3, -2), size, sampling):
        index, part = np.divmod(offset + step * np.arange(count), parts)
        if mode == "bilinear":
            near, far = (np.take(image, index + later, axis, mode="clip") for later in (0, 1))
            part = part.reshape(-1, *[1] * (-1 - axis))
            image = near * (parts - part) + far * part
        else:
            later = (2 * part >= parts) & (mode == "nearest")
            image = np.take(image, index + later, axis, mode="clip")
    return image
