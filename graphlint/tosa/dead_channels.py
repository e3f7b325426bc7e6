"""Channels that hold one value for every input, found by bounding each convolution's sums."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from . import convolutions, ops
from .ops import Array

#: The least and the greatest value of each channel.
Bounds = tuple[Array, Array]


class Dead(NamedTuple):
    """Channels that `path[0]` makes and depthwise layers carry, and that `reader` does not need."""

    path: list[Node]
    reader: Node
    channels: Array
    values: Array


def dead_channels(mirror: Mirror) -> Iterator[Dead]:
    bounds: dict[str, Bounds] = {}
    paths: dict[str, list[Node]] = {}
    for node in mirror.nodes:
        if node.op not in ("conv2d", "depthwise_conv2d") or not _is_plain(mirror, node):
            continue
        value = mirror.operand(node)
        depth, zero = ops.dims(value)[-1], int(ops.array(node.args["input_zp"]).item())
        low, high = bounds.get(value.name, (np.full(depth, -128), np.full(depth, 127)))
        is_alone = len(mirror.users(value)) == 1 and value.name not in mirror.returned
        path = paths.get(value.name, []) if is_alone else []
        weight = taps_by_channel(node)
        if any(node.args["pad"]):
            low, high = np.minimum(low, zero), np.maximum(high, zero)
        if path and node.op == "conv2d":
            is_dead = (low == high) | ~weight.any(axis=(0, 1))
            # A layer keeps one channel at least.
            is_dead[0] &= not is_dead.all()
            if is_dead.any():
                yield Dead(path, node, is_dead, low - zero)
        try:
            chain = convolutions.epilogue(mirror, node)
        except Declined:
            continue
        if chain[-1].dtype == "int8" and all(link.op != "table" for link in chain):
            ends = weight * (low - zero), weight * (high - zero)
            axes = (1, 2) if node.op == "conv2d" else (0, 1)
            sums = (
                pick(*ends).sum(axes) + ops.array(node.args["bias"])
                for pick in (np.minimum, np.maximum)
            )
            bounds[chain[-1].name] = _finished(chain, *sums)
            if node.op == "conv2d" or path:
                paths[chain[-1].name] = [*path * (node.op != "conv2d"), node, *chain]


def taps_by_channel(node: Node) -> Array:
    """The weights as [output or row, tap, input channel], without their zero point."""
    weight = ops.array(node.args["weight"]).astype(np.int64) - convolutions.weight_zero(node)
    return weight.reshape(len(weight), -1, weight.shape[3 if node.op == "conv2d" else 2])


def _is_plain(mirror: Mirror, node: Node) -> bool:
    if len(node.inputs) != 1 or mirror.operand(node).dtype != "int8":
        return False
    weight = node.args["weight"]
    return weight.dtype == "int8" and (node.op == "conv2d" or weight.shape[3] == 1)


def _finished(chain: list[Node], low: Array, high: Array) -> Bounds:
    rescale, *clamps = chain
    multiplier, shift, zero = (
        ops.array(rescale.args[key]).astype(np.int64)
        for key in ("multiplier", "shift", "output_zp")
    )
    if rescale.args["output_unsigned"] or max(-low.min(), high.max()) >= 2**31:
        return np.full(len(low), -128), np.full(len(low), 127)
    twice = (shift > 31) * 2**30 * (rescale.args["rounding_mode"] != ops.SINGLE_ROUND)
    limits = [(-128, 127), *(_limits(clamp) for clamp in clamps)]
    results = []
    for sums, nudge in ((low, -twice), (high, twice)):
        scaled = ((sums * multiplier + (1 << (shift - 1)) + nudge) >> shift) + zero
        for least, most in limits:
            scaled = scaled.clip(least, most)
        results.append(scaled)
    return results[0], results[1]


def _limits(clamp: Node) -> tuple[int, int]:
    least, most = (
        np.frombuffer(bytes(clamp.args[key]), np.int8)[0] for key in ("min_val", "max_val")
    )
    return int(least), int(most)
