"""Sums of products, which are exact modulo the prime in whatever order they are taken."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from .fingerprints import Algebra, Bounds, Fingerprints, compact, fields
from .kinds import CONSTANT, zero_bits
from .primitives import Array, Values, convolved, matmul, taps


def convolution(algebra: Algebra, image: Values, weights: Values, **placing: Any) -> Values:
    is_depthwise = weights.shape[3] != image.shape[-1]
    if isinstance(weights, Fingerprints):
        met = taps(image, weights.shape[1:3], **{"stride": (1, 1)} | placing)
        if is_depthwise:
            return reduce(np.add, (pixels * weights[:, y, x, 0] for y, x, pixels in met))
        return reduce(np.add, (matmul(p, weights[:, y, x].transpose((1, 0))) for y, x, p in met))
    if is_depthwise:
        weights = np.broadcast_to(weights, (image.shape[-1], *weights.shape[1:]))
    sums = _sums(algebra, image, weights, placing)
    terms = _count(image.kind != CONSTANT, weights != 0, placing)
    if (terms > 1).all():
        return sums
    # A sum of one term is still a table, and one of none is constant.
    few = np.flatnonzero((terms <= 1).reshape(-1, len(weights)).any(0))
    own = _single_terms(algebra, image[..., few] if is_depthwise else image, weights[few], placing)
    own = algebra.where(terms[..., few] <= 1, own, sums[..., few])
    places = np.arange(len(weights))
    places[few] = len(weights) + np.arange(len(few))
    return np.take(np.concatenate([sums, own], -1), places, -1)


def _sums(algebra: Algebra, image: Fingerprints, weights: Array, placing: Any) -> Values:
    low, high, zeros = algebra.bounds(image)
    above, total = (
        w.sum((1, 2, 3), dtype=np.int64).astype(object) for w in (weights.clip(min=0), weights)
    )
    below = total - above
    bounds = Bounds(
        (above * low + below * high).min(), (above * high + below * low).max(),
        zeros + zero_bits(int(np.bitwise_or.reduce(weights, None))),
    )  # fmt: skip
    is_depthwise = weights.shape[3] != image.shape[-1]
    room = (62 if is_depthwise else 53) - (above - below).max().bit_length()
    filters = weights.astype(np.int64) if is_depthwise else weights
    residues = algebra.residues(image)
    core = algebra.field.linear(
        lambda digits: convolved(digits, filters, **placing), residues, room
    )
    return algebra.wide(core, bounds)


def _count(is_symbolic: Array, is_used: Array, placing: Any) -> Array:
    """How many terms each sum has. Along an axis where the image is all alike, so are the sums."""
    alike = [axis for axis, size in zip((1, 2, 3), is_symbolic.shape[-3:]) if size == 1]
    weights = is_used.sum(tuple(alike), np.int32, keepdims=True)
    return convolved(is_symbolic.astype(np.int32), weights, **placing)


def _single_terms(algebra: Algebra, image: Values, weights: Array, placing: Any) -> Values:
    """Right for the sums in which at most one term is not constant."""
    core, kind = fields(image)
    kind, is_used = np.broadcast_to(kind, core.shape), (weights != 0).astype(np.int8)
    is_symbolic = (kind != CONSTANT).astype(np.int64)
    apply: Callable[[Array, Array], Array] = partial(convolved, **placing)
    is_single = apply(is_symbolic, is_used) == 1
    cores, kinds = (apply(field * is_symbolic, is_used) * is_single for field in (core, kind))
    gains = compact(apply(is_symbolic, weights) * is_single)
    return algebra.tensor(cores, kinds) * gains + compact(apply(core * (1 - is_symbolic), weights))


def product(algebra: Algebra, a: Values, b: Values) -> Values:
    """Of matrices along the last two axes."""
    depth, columns = b.shape[-2:]
    if depth == 1:
        return a * b
    if not isinstance(b, Fingerprints) and b.size == depth * columns:
        weights = b.reshape(depth, 1, 1, columns).transpose(3, 1, 2, 0)
        return convolved(a.reshape((1, -1, depth)), weights).reshape((*a.shape[:-1], columns))
    own, other = algebra.bounds(a), algebra.bounds(b)
    ends = [depth * x * y for x in own[:2] for y in other[:2]]
    core = algebra.field.matmul(algebra.residues(a), algebra.residues(b))
    sums = algebra.wide(core, Bounds(min(ends), max(ends), own.zeros + other.zeros))
    (core_a, kind_a), (core_b, kind_b) = fields(a), fields(b)
    if kind_a.all() and kind_b.all():
        return sums
    fixed = [np.where(kind, 0, core) for core, kind in ((core_a, kind_a), (core_b, kind_b))]
    live = (fixed[0] != 0) | (kind_a != CONSTANT), (fixed[1] != 0) | (kind_b != CONSTANT)
    is_constant = matmul(*live) == matmul(fixed[0] != 0, fixed[1] != 0)
    return algebra.where(is_constant, matmul(*fixed), sums)
