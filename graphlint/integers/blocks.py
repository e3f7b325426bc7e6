"""Arithmetic on a large array, a block at a time. A block stays in the processor's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from .primitives import Array

BLOCK = 2**15
Index = tuple[slice, ...]


def blocks(shape: Sequence[int], size: int = BLOCK) -> Iterator[Index]:
    """Indices of the first axes that together cover an array, and each pick about `size` elements."""
    axis = next((at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= size), None)
    if axis is None or math.prod(shape) <= size:
        yield ()
        return
    step = size // math.prod(shape[axis + 1 :])
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield *(slice(at, at + 1) for at in outer), slice(start, start + step)


def block_of(array: Any, index: Index, rank: int) -> Any:
    """Of an array that broadcasts to `rank` axes."""
    if not index or not np.ndim(array):
        return array
    own = zip(index[rank - array.ndim :], array.shape)
    return array[tuple(at if size > 1 else slice(1) for at, size in own)]


def blockwise(kernel: Callable[..., Any], *operands: Any, out: Array | None = None) -> Array:
    """The kernel gets a block of the result to fill, and then the same block of each operand."""
    result = np.empty(np.broadcast(*operands).shape, np.int64) if out is None else out
    whole = np.atleast_1d(result)
    for index in blocks(whole.shape):
        kernel(whole[index], *(block_of(own, index, whole.ndim) for own in operands))
    return result
