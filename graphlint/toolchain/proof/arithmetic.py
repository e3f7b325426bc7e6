"""The exact real result of each operator that is linear, or a product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

import numpy as np

from ...errors import Declined
from ...integers.fingerprints import Fingerprints, compact, widened
from ...integers.linear import Linear
from ...integers.primitives import Array, Values, matmul
from ...integers.requantizing import PRECISION
from ...ir.mirror import Node
from ...tosa.ops import dims
from .calls import called, no_proof, summed


class Real(Protocol):
    def __call__(self, argument: Any) -> Linear:
        """The value of a tensor or a number that an operator reads."""


def _along(unit: Array, rank: int, axis: int) -> Array:
    """The units of a tensor, which may change along this axis alone."""
    unit = unit.reshape((1,) * (rank - unit.ndim) + unit.shape)
    if unit.size != unit.shape[axis]:
        raise Declined("it adds up values of different scales")
    return unit.ravel()


def _single(unit: Array) -> float:
    if unit.size != 1:
        raise Declined("it adds up values of different scales")
    return float(unit.item())


def _sum(real: Real, node: Node, sign: int) -> Linear:
    other = real(node.args["other"]).affine(sign * node.args.get("alpha", 1))
    return real(node.args["self"]).plus(other)


def _quotient(real: Real, node: Node) -> Linear:
    divisor = real(node.args["other"])
    if node.args.get("rounding_mode") or not divisor.is_constant:
        raise no_proof(node)
    return real(node.args["self"]).affine(1 / divisor.value)


def _absolute(real: Real, node: Node) -> Linear:
    values, unit = real(node.args["self"]).in_units()
    return Linear.of(abs(values), abs(unit))


def _convolution(real: Real, node: Node) -> Linear:
    (x, unit), (weights, units) = (real(node.args[key]).in_units() for key in ("input", "weight"))
    if isinstance(weights, Fingerprints):
        raise Declined("its weights are not constant")
    filters, depth, trailing = weights.astype(float), dims(node)[1], [1] * (weights.ndim - 2)
    if node.args["transposed"]:
        # These go by group, by input channel and then by output channel.
        units = np.broadcast_to(units, weights.shape).reshape(node.args["groups"], -1, *weights.shape[1:])  # fmt: skip
        units = compact(np.moveaxis(units, 2, 1).reshape(depth, -1, *weights.shape[2:]))
    gains = _along(units, weights.ndim, 0).reshape(-1, *trailing) * _single(unit)
    reach = int(abs(filters).max()) * weights.size // depth
    x = x if reach else np.zeros(x.shape, np.int64)
    sums = summed(lambda x: called(node, {}, input=x, weight=filters, bias=None), x, reach)
    return _biased(real, node, Linear.of(sums, gains), trailing)


def _biased(real: Real, node: Node, sums: Linear, trailing: Sequence[int] = ()) -> Linear:
    """A bias with the scale of its sums is one of their terms, and so is held to the last unit."""
    if node.args.get("bias") is None:
        return sums
    bias = real(node.args["bias"]).moved(lambda part: part.reshape((-1, *trailing)))
    (values, unit), (added, own_unit) = sums.in_units(), bias.in_units()
    if not np.allclose(own_unit, unit, PRECISION, 0):
        raise Declined("its bias has another scale than its sums")
    return Linear.of(Linear.of(values).affine(offset=added).whole(), unit)


def _matrix_product(a: Linear, b: Linear) -> Linear:
    (left, unit), (right, units) = a.in_units(), b.in_units()
    if right.ndim < 2:
        raise Declined("graphlint has no proof for a product with a vector")
    return Linear.of(widened(matmul(left, right)), _single(unit) * _along(units, right.ndim, -1))


def _linear(real: Real, node: Node) -> Linear:
    weights = real(node.args["weight"]).moved(lambda part: np.moveaxis(part, 0, -1))
    return _biased(real, node, _matrix_product(real(node.args["input"]), weights))


def _total(real: Real, node: Node) -> Linear:
    x, unit = real(node.args["self"]).in_units()
    divisor = x.size // math.prod(dims(node)) if node.op == "mean" else 1
    sums = summed(lambda x: called(node, {}, self=x, dtype=None) * divisor, x, x.size, spare=4)
    return Linear.of(sums, _single(unit) / divisor)


def _bilinear(real: Real, node: Node) -> Linear:
    """Each weight is a whole number of parts, into which TOSA divides the way between two pixels."""
    key, corners = next(iter(node.args)), int(node.args["align_corners"])
    operand = real(node.args[key])
    unit = _single(operand.in_units()[1])
    x = operand.affine(1 / unit, -operand.offset / unit).as_integers()
    sizes = zip(x.shape[2:], dims(node)[2:])
    ratios = (Fraction(new - corners, old - corners) if min(old, new) > 1 else Fraction(new, old) for old, new in sizes)  # fmt: skip
    parts = math.prod(2 * ratio.numerator for ratio in ratios)
    sums = summed(lambda x: called(node, {}, **{key: x}) * parts, x, parts, spare=20)
    return Linear.of(sums).affine(unit / parts, operand.offset)


def _average(real: Real, node: Node) -> Linear:
    """The sum is one of integers as they are stored, whatever zero point TOSA takes from them."""
    operand = real(node.args["self"])
    x, unit = operand.in_units()

    def sums(x: Values) -> Array:
        total: Array = called(node, {}, self=x, divisor_override=1)
        return total

    ones = np.ones((1, *x.shape[-2:]))
    divisors = compact((sums(ones) / called(node, {}, self=ones)).round())
    zero = round(-_single(operand.offset) / _single(unit))
    stored = Linear.of(summed(sums, x, int(sums(ones).max()))).affine(offset=zero * divisors)
    return Linear.of(stored.whole(), 1 / divisors).affine(unit, operand.offset)


#: TOSA adds these up in 48 bits where they are int16.
LONG_SUMS = "convolution", "linear", "mm", "bmm", "matmul", "upsample_bilinear2d"
ARITHMETIC: dict[str, Callable[[Real, Node], Linear]] = {
    "add": partial(_sum, sign=1),
    "sub": partial(_sum, sign=-1),
    "neg": lambda real, node: real(node.args["self"]).affine(-1),
    "mul": lambda real, node: real(node.args["self"]).times(real(node.args["other"])),
    "div": _quotient,
    "abs": _absolute,
    "convolution": _convolution,
    "linear": _linear,
    **dict.fromkeys(
        ("mm", "bmm", "matmul"), lambda real, node: _matrix_product(*map(real, node.args.values()))
    ),
    **dict.fromkeys(("sum", "cumsum", "mean"), _total),
    "upsample_bilinear2d": _bilinear,
    "avg_pool2d": _average,
}
