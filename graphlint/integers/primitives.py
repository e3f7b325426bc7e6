"""What the NPU's executor and the TOSA interpreter compute with, beside NumPy's own operators.

Each function here says what it does to arrays. Given a `Symbolic` tensor, it hands itself to that.
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce, wraps
from itertools import product
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

Array: TypeAlias = "np.ndarray[Any, Any]"
#: An array of int64, or a `Symbolic` tensor.
Values: TypeAlias = Any
Pair = tuple[int, int]
Function = TypeVar("Function", bound=Callable[..., Any])
#: Below every value that a tensor can hold.
LOWEST = -(2**48)
_MANY_WEIGHTS = 2**17


class OutOfRange(Exception):
    """A value lies where the program has no defined result. The message names the value."""


class Symbolic(NDArrayOperatorsMixin):
    """A tensor of something other than numbers, on which NumPy's functions and ours work too."""

    @abstractmethod
    def apply(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """The result of a function that has this tensor among its arguments."""

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **options: Any) -> Any:
        return self.apply(function, args, {}) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self.apply(function, args, options)

    def __bool__(self) -> bool:
        raise TypeError("a symbolic tensor is neither true nor false")


def primitive(on_arrays: Function) -> Function:
    """Tensors are passed by position, and all else by name."""

    @wraps(on_arrays)
    def dispatch(*args: Any, **options: Any) -> Any:
        symbolic = next((arg for arg in args if isinstance(arg, Symbolic)), None)
        if symbolic is None:
            return on_arrays(*args, **options)
        return symbolic.apply(dispatch, args, options)

    return cast(Function, dispatch)


@primitive
def within(values: Values, *, low: int, high: int, what: str) -> Values:
    """The values, which have to lie in this range."""
    if np.size(values) and not low <= np.min(values) <= np.max(values) <= high:
        raise OutOfRange(what)
    return values


def in_bits(values: Values, bits: int, what: str = "a result") -> Values:
    half = 1 << bits - 1
    return within(values, low=-half, high=half - 1, what=f"{what} beyond {bits} bits")


@primitive
def wrapped(values: Values, *, dtype: str) -> Values:
    """What is left in a type such as `i1` or `u2`."""
    return np.asarray(values).astype(dtype).astype(np.int64)


@primitive
def rounded(values: Values, multiplier: Values, shift: Values, up: Values, down: Values) -> Values:
    """`(values * multiplier + nudge) >> shift`. The nudge is `down` below zero, and otherwise `up`."""
    result = values * multiplier + (up if down is up else np.where(values < 0, down, up))
    result >>= shift
    return result


@primitive
def looked_up(values: Values, *, entries: bytes, dtype: str) -> Values:
    """The values count from zero, and stay inside the table."""
    return np.frombuffer(entries, dtype).take(values).astype(np.int64)


@primitive
def divided(a: Values, b: Values) -> Values:
    """Rounds towards zero. No divisor is zero."""
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1))


@primitive
def bit_length(values: Values) -> Values:
    """Of values from 0 to 2**32 - 1."""
    return np.frexp(values)[1].astype(np.int64)


@primitive
def padded(values: Values, *, widths: Sequence[Pair], fill: int) -> Values:
    """`widths` are those of the last axes."""
    widths = [(0, 0)] * (values.ndim - len(widths)) + list(widths)
    sizes = [size + sum(sides) for size, sides in zip(values.shape, widths)]
    result = np.full(sizes, fill, values.dtype)
    result[tuple(slice(at, at + size) for size, (at, _) in zip(values.shape, widths))] = values
    return result


def taps(
    image: Values, kernel: Sequence[int], stride: Pair, dilation: Pair = (1, 1)
) -> Iterator[tuple[int, int, Values]]:
    """For each tap of a kernel, the pixels that it meets. The last axes are height, width and depth."""
    rows, columns = (n - (k - 1) * gap for n, k, gap in zip(image.shape[-3:], kernel, dilation))
    for y, x in product(*map(range, kernel)):
        top, left = y * dilation[0], x * dilation[1]
        yield y, x, image[..., top : top + rows : stride[0], left : left + columns : stride[1], :]


@primitive
def convolved(
    image: Values, weights: Values, *, stride: Pair = (1, 1), dilation: Pair = (1, 1)
) -> Values:
    """With no padding. Weights go by output channel, row, column and input channel.

    One input channel for an image that has more makes it depthwise, and then one output channel
    stands for all. Otherwise sums must stay below 2**53, where float64 is exact and has BLAS.
    """
    kernel, depth = weights.shape[1:3], image.shape[-1]
    if weights.shape[3] != depth:
        if weights.itemsize < 4 and _reach(image) * _reach(weights) * weights[0].size < 2**31:
            image = image.astype(np.int32)
        parts = (p * weights[:, y, x, 0] for y, x, p in taps(image, kernel, stride, dilation))
        return reduce(operator.iadd, parts).astype(np.int64, copy=False)
    if weights.size > _MANY_WEIGHTS and len(weights) > 1 and image.size < 64 * depth:
        # For a few pixels, making floats of the weights is all the work, and is quicker in the cache.
        groups = np.array_split(weights, min(2 * weights.size // _MANY_WEIGHTS, len(weights)))
        return np.concatenate([convolved(image, own, stride=stride, dilation=dilation) for own in groups], -1)  # fmt: skip
    met = list(taps(image.astype(np.float64, copy=False), kernel, stride, dilation))
    filters = weights.astype(np.float64, copy=False)
    if depth < 16:
        # BLAS is slow on thin matrices.
        pixels = np.concatenate([pixels for *_, pixels in met], -1)
        sums = pixels.reshape(-1, pixels.shape[-1]) @ filters.reshape(len(filters), -1).T
    else:
        sums = reduce(operator.iadd, (p.reshape(-1, depth) @ filters[:, y, x].T for y, x, p in met))
    return sums.astype(np.int64).reshape(*met[0][2].shape[:-1], len(weights))


def _reach(values: Array) -> int:
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))


@primitive
def matmul(a: Values, b: Values) -> Values:
    """Sums must stay below 2**53."""
    return (a.astype(np.float64, copy=False) @ b.astype(np.float64, copy=False)).astype(np.int64)


@primitive
def gathered(rows: Values, indices: Values, *, dtype: str) -> Values:
    """From each plane of `rows`, those that its indices name."""
    return rows[np.arange(len(indices))[:, None], indices].astype(np.int64, copy=False)


@primitive
def scattered(rows: Values, indices: Values, new: Values, *, dtype: str) -> Values:
    """`rows` with `new` ones at the indices. Where an index repeats, the last row stays."""
    result = np.array(rows)
    result[np.arange(len(indices))[:, None], indices] = new
    return result
