"""The least and the greatest value that each element of a TOSA graph can have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..integers.fingerprints import Fingerprints, compact
from ..integers.primitives import Array, OutOfRange, Values
from ..ir.mirror import Constant, Mirror, Node, Ref
from .interpreter import Adjust, numbers, require_runnable, result_of, walk
from .ops import constant, dims
from .semantics import BITS

#: No result of these falls where an operand rises.
_RISING = {
    "CONST", "IDENTITY", "RESHAPE", "TRANSPOSE", "SLICE", "CONCAT", "PAD", "TILE", "REVERSE", "RESIZE",
    "AVG_POOL2D", "MAX_POOL2D", "REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN", "RESCALE", "CLAMP", "ADD",
    "MAXIMUM", "MINIMUM",
}  # fmt: skip
_CONVOLUTIONS = "CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"


class Range(NamedTuple):
    low: Array
    high: Array


def ranges(mirror: Mirror) -> Iterator[tuple[Node, Range]]:
    """They hold for all inputs that TOSA defines a result for."""

    def range_of(node: Node, known: Mapping[str, Range]) -> Range:
        half, found = 1 << BITS[node.dtype or ""] - 1, None
        with suppress(OutOfRange):
            found = _from_operands(mirror, node, known)
        ends = (np.clip(end, -half, half - 1) for end in found or (-half, half))
        return Range(*(np.broadcast_to(end, dims(node)) for end in ends))

    require_runnable(mirror)
    return walk(mirror, range_of)


def pinning(mirror: Mirror, channels: Mapping[str, Sequence[int]] | None = None) -> Adjust | None:
    """Puts its value in place of each requantized element that can have only one, if there are any.

    With `channels`, only those of these tensors are looked at.
    """
    last = max((mirror.position.get(name, 0) for name in channels or ()), default=len(mirror.nodes))
    pins: dict[str, tuple[Array, Array]] = {}
    for node, (low, high) in islice(ranges(mirror), last + 1):
        if node.name in channels if channels else node.op in ("rescale", "clamp"):
            is_fixed = np.asarray(low == high)
            if channels:
                is_fixed &= np.isin(np.arange(low.shape[-1]), channels[node.name])
            pins |= (
                {node.name: (compact(is_fixed), compact(low * is_fixed))} if is_fixed.any() else {}
            )

    def pin(node: Node, values: Values) -> Values:
        if node.name not in pins or not isinstance(values, Fingerprints):
            return values
        return values.algebra.where(*pins[node.name], values)

    return pin if pins else None


def _from_operands(mirror: Mirror, node: Node, known: Mapping[str, Range]) -> Range | None:
    kind, args = node.target.removeprefix("tosa."), node.args
    lows, highs = ({name: known[name][side] for name in node.inputs} for side in (0, 1))
    wraps = args.get("input_unsigned") or args.get("output_unsigned")
    if wraps or any(isinstance(value, Ref) for value in args.values()):
        return None
    if kind in _RISING:
        return Range(result_of(mirror, node, lows), result_of(mirror, node, highs))
    if kind not in _CONVOLUTIONS:
        return None
    weights = numbers(args["weight"]) - numbers(args["weight_zp"])
    rising = _with(node, weights.clip(min=0), args["bias"])
    falling = _with(node, weights.clip(max=0), constant([0], "int32"))
    return Range(
        result_of(mirror, rising, lows) + result_of(mirror, falling, highs),
        result_of(mirror, rising, highs) + result_of(mirror, falling, lows),
    )


def _with(convolution: Node, weights: Array, bias: Constant) -> Node:
    own = {"weight": constant(weights, "int16"), "weight_zp": constant([0], "int16"), "bias": bias}
    return replace(convolution, args={**convolution.args, **own})
