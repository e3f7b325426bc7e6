"""Decoding an operation's weights, and its biases and scales by channel."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..errors import ToolFailed
from ..extra import SIMULATE, require
from ..integers.primitives import Array
from ..native.worker import shared_worker
from .isa import BadStream
from .operations import WeightLayout

_SUB_KERNEL = 8
_DECODING_SECONDS = 60.0
_NOTHING = -1
#: Executors of one blob share its weights.
_IN_USE: WeakValueDictionary[Any, Array] = WeakValueDictionary()


def decode_weights(layout: WeightLayout, streams: Sequence[bytes]) -> Array:
    """The kernel by output channel, row, column and input channel."""
    key = layout, *(hashlib.sha256(data).digest() for data in streams)
    if (weights := _IN_USE.get(key)) is None:
        weights = _IN_USE[key] = _decoded(layout, streams)
    return weights


def _decoded(layout: WeightLayout, streams: Sequence[bytes]) -> Array:
    orders = _orders(layout)
    weights = np.zeros(math.prod(layout.shape) + 1, np.int16)
    for order, data in zip(orders, streams):
        values = _fast(data)[: len(order)] if layout.fast else _standard(data)
        if len(values) != len(order):
            raise BadStream(
                f"a stream holds {len(values):,} weights, where {len(order):,} are needed"
            )
        weights[order] = values
    weights = weights[:_NOTHING].reshape(layout.shape)
    return weights.astype(np.int8) if abs(weights).max(initial=0) < 128 else weights


@lru_cache(2)
def _orders(layout: WeightLayout) -> list[Array]:
    """For each stream, where its weights belong. The slices of one layer have the same."""
    blocks = _u85_blocks if layout.is_u85 else _u55_blocks
    orders = [np.concatenate([np.zeros(0, int), *blocks(layout, i)]) for i in range(layout.streams)]
    if layout.fast:
        run = layout.microblock * _input_microblock(layout) * _tap_group(layout) // layout.streams
        return [np.stack([order.reshape(-1, run) for order in orders], 1).ravel()]
    return orders


def _standard(data: bytes) -> Array:
    """Vela's decoder ends its process on a damaged stream."""
    require("decoding the NPU's weights", SIMULATE)
    try:
        values, _ = (
            shared_worker().call("weights", data, timeout=_DECODING_SECONDS) if data else (b"", "")
        )
    except ToolFailed as failure:
        raise BadStream("the weights are damaged") from failure
    return np.frombuffer(values, np.int16)


def _fast(data: bytes) -> Array:
    """A header of 256 bits, then plain bytes, or indices into the header's palette."""
    header, body = int.from_bytes(data[:32], "little"), np.frombuffer(data[32:], np.uint8)
    if header & 1:
        offset = int.from_bytes(data[13:14], "little", signed=True)
        return body.view(np.int8).astype(np.int16) - offset
    folded = np.array([header >> 112 + 9 * entry & 511 for entry in range(16)])
    palette, bits = np.where(folded & 1, -(folded >> 1), folded >> 1), 2 if header & 2 else 4
    return palette[(body[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1).ravel()]


def _places(layout: WeightLayout, outputs: Array, taps: Sequence[int], inputs: Array) -> Array:
    """Where each weight of one block belongs.

    `outputs` is by microblock and channel. `inputs` is by microblock, group and channel.
    """
    count, height, width, depth = layout.shape
    output, tap = outputs[None, :, None, None, :, None], np.reshape(taps, (-1, 1, 1, 1))
    channel = inputs[:, None, None, :, None, :]
    is_real = (output < count) & (tap != _NOTHING) & (channel < depth)
    return np.where(is_real, (output * height * width + tap) * depth + channel, _NOTHING).ravel()


def _sub_kernels(layout: WeightLayout, axis: int) -> list[range]:
    size, step = layout.shape[1 + axis], _SUB_KERNEL // layout.dilation[axis]
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _filled(taps: list[int], multiple: int) -> list[int]:
    return taps + [_NOTHING] * (-len(taps) % multiple)


def _u55_blocks(layout: WeightLayout, core: int) -> Iterator[Array]:
    """Two cores take the output channels in turns."""
    count, _, width, depth = layout.shape
    own = np.arange(core, count, layout.streams)
    block = max((layout.block + layout.streams - 1 - core) // layout.streams, 1)
    multiple = {"depthwise": 4, "kernel first": 2 if layout.wide_input else 4}.get(
        layout.traversal, 1
    )
    for start, first in product(range(0, len(own), block), range(0, depth, layout.input_block)):
        used = -(-min(block, len(own) - start) // layout.microblock) * layout.microblock
        outputs = (core + layout.streams * np.arange(start, start + used)).reshape(
            -1, layout.microblock
        )
        inputs = np.arange(first, first + layout.input_block).reshape(1, -1, 8)
        if layout.traversal == "kernel first":
            inputs = inputs.reshape(-1, 1, 8)[: -(-(depth - first) // 8)]
        elif layout.traversal == "depthwise":
            inputs = inputs[:, :1, :1]
        for rows, columns in product(_sub_kernels(layout, 0), _sub_kernels(layout, 1)):
            taps = [y * width + x for y in rows for x in columns]
            yield _places(layout, outputs, _filled(taps, multiple), inputs)


def _input_microblock(layout: WeightLayout) -> int:
    if layout.traversal == "depthwise":
        return 1
    is_halved = layout.traversal == "kernel first" and layout.wide_input and not layout.sparse
    return 8 if is_halved else layout.input_block


def _tap_group(layout: WeightLayout) -> int:
    if layout.traversal == "kernel first":
        return 10 if layout.wide_input or layout.sparse else 5
    return 10 if layout.traversal == "depthwise" else 1


def _u85_taps(layout: WeightLayout, rows: range, columns: range) -> list[int]:
    """Taps go by the stride's phase, and snake along the rows."""
    down, across = (1, 1) if layout.traversal == "depth first" else layout.stride
    taps = [
        y * layout.shape[2] + x
        for top, left in product(range(down), range(across))
        for turn, y in enumerate(rows[top::down])
        for x in columns[left::across][:: -1 if turn % 2 else 1]
    ]
    taps = _filled(taps, group := _tap_group(layout))
    idle = [_NOTHING] * layout.idle_taps if layout.traversal == "depthwise" else []
    return [
        tap for start in range(0, len(taps), group) for tap in taps[start : start + group] + idle
    ]


def _u85_blocks(layout: WeightLayout, stream: int) -> Iterator[Array]:
    """Streams take four output channels each in turn. Input blocks run backwards every second time."""
    count, *_, depth = layout.shape
    microblock = _input_microblock(layout)
    group = min(microblock, 16 if layout.sparse else 8)
    own = np.arange(layout.microblock).reshape(-1, layout.streams, 4)[:, stream].ravel()
    parts = product(_sub_kernels(layout, 1), _sub_kernels(layout, 0))
    sub_kernels = [_u85_taps(layout, rows, columns) for columns, rows in parts]
    for turn, start in enumerate(range(0, count, layout.block)):
        outputs = (
            np.arange(start, min(start + layout.block, count), layout.microblock)[:, None] + own
        )
        for first in range(0, depth, layout.input_block)[:: -1 if turn % 2 else 1]:
            starts = np.arange(first, min(first + layout.input_block, depth), microblock)
            inputs = (starts[:, None] + np.arange(microblock)).reshape(len(starts), -1, group)
            yield from (_places(layout, outputs, taps, inputs) for taps in sub_kernels)


def decode_records(
    streams: Sequence[bytes], channels: int, sizes: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """The biases, multipliers and shifts. Each channel has ten bytes."""
    records = np.zeros((channels, 10), np.int64)
    for core, data in enumerate(streams):
        own = records[core :: len(streams)]
        if len(data) < own.size:
            raise BadStream("there are fewer scales than channels")
        own[:] = np.frombuffer(data, np.uint8, own.size).reshape(own.shape)

    def field(start: int, size: int) -> Array:
        return (records[:, start : start + size] << 8 * np.arange(size)).sum(1)

    spare = 64 - 8 * sizes[0]
    return field(0, sizes[0]) << spare >> spare, field(*sizes), field(sum(sizes), 1) & 63
