"""What one NPU operation does, with no register left in it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ..ir.scale import Scale

CONSTANTS, SCRATCH, FAST_SCRATCH, PERSISTENT = 0, 1, 2, 5
#: The NPU's own table memory, which has no region number.
TABLE_MEMORY = 8
_BRICK = 16

Triple = tuple[int, int, int]


class Span(NamedTuple):
    """Elements of `width` bytes, evenly spaced along each axis."""

    region: int
    base: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int = 1

    @staticmethod
    def of(region: int, base: int, length: int) -> Span:
        return Span(region, base, (length,), (1,))

    @property
    @lru_cache(maxsize=4096)  # noqa: B019
    def bounds(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        down = sum(reach for reach in reaches if reach < 0)
        return self.base + down, self.base + sum(reaches) - down + self.width

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.width


class FeatureMap(NamedTuple):
    """A tensor in up to four tiles of memory, in a `chained` buffer, or one `scalar`."""

    shape: Triple
    dtype: str
    zero_point: int
    region: int = 0
    bases: tuple[int, ...] = ()
    strides: Triple = (0, 0, 0)
    #: The left tiles' width, and the height of the upper left and upper right one.
    tiles: Triple = (0, 0, 0)
    bricks: bool = False
    chained: bool = False
    scalar: int | None = None

    @property
    def width(self) -> int:
        return int(self.dtype[1])

    @lru_cache(maxsize=2**15)  # noqa: B019
    def pieces(self) -> list[tuple[tuple[slice, ...], Span]]:
        """Each part of the tensor, and where it lies."""
        return list(self._pieces())

    def _pieces(self) -> Iterator[tuple[tuple[slice, ...], Span]]:
        if self.chained or self.scalar is not None:
            return
        (height, width, depth), size, (down, across, deep) = self.shape, self.width, self.strides
        left = min(self.tiles[0], width)
        for tile, base in enumerate(self.bases):
            upper = min(self.tiles[1 + tile % 2], height)
            y0, y1 = (upper, height) if tile > 1 else (0, upper)
            x0, x1 = (left, width) if tile % 2 else (0, left)
            if y0 == y1 or x0 == x1:
                continue
            area, where = (y1 - y0, x1 - x0), (slice(y0, y1), slice(x0, x1))
            if not self.bricks:
                yield where, Span(self.region, base, (*area, depth), (down, across, size), size)
                continue
            whole, rest = divmod(depth, _BRICK)
            strides = down, _BRICK * size, deep, size
            for first, count, last in ((0, whole, _BRICK), (whole, 1, rest)):
                if count and last:
                    channels = slice(first * _BRICK, first * _BRICK + count * last)
                    span = Span(
                        self.region, base + first * deep, (*area, count, last), strides, size
                    )
                    yield (*where, channels), span

    @property
    def spans(self) -> list[Span]:
        return [span for _, span in self.pieces()]


class Window(NamedTuple):
    """A kernel over an image. Pairs are height and width, and `extent` includes the dilation."""

    extent: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    #: 1 doubles the image by repeating its pixels, and 2 by putting zeros between them.
    upscale: int = 0

    @property
    def taps(self) -> tuple[int, int]:
        height, width = ((size - 1) // gap + 1 for size, gap in zip(self.extent, self.dilation))
        return height, width


class WeightLayout(NamedTuple):
    """All that decides the order of an operation's weights."""

    is_u85: bool
    streams: int
    shape: tuple[int, int, int, int]
    traversal: str
    block: int
    microblock: int
    input_block: int
    wide_input: bool
    stride: tuple[int, int]
    dilation: tuple[int, int]
    sparse: bool = False
    fast: bool = False
    idle_taps: int = 0


class Table(NamedTuple):
    span: Span
    reads: str
    gives: str


@dataclass(frozen=True, slots=True)
class Kernel:
    """A convolution, a pool, a resize or an elementwise operation. `shape` is before any transpose."""

    kind: str
    mode: str
    shape: Triple
    inputs: tuple[FeatureMap, ...]
    #: None where the accumulators are only kept for the next operation.
    output: FeatureMap | None
    window: Window
    scale: Scale
    clip: tuple[int, int] | None
    input_scales: tuple[Scale, ...] = ()
    weights: tuple[Span, ...] = ()
    layout: WeightLayout | None = None
    #: Biases and scales by channel, and the bytes that each record gives to the two.
    records: tuple[Span, ...] = ()
    record_sizes: tuple[int, int] = (5, 4)
    table: Table | None = None
    #: `tanh` or `sigmoid`, from `table` on U85 and from a table in the hardware on the others.
    curve: str | None = None
    #: The accumulators' width, for an operation that sums.
    sum_bits: int | None = None
    #: What the accumulators start from: zeros, their last values, or a tensor.
    keeps_sums: bool = False
    first_sums: FeatureMap | None = None
    order: Triple = (0, 1, 2)
    reversed_axis: int | None = None
    #: For a resize, along the height and the width: the denominator, the offset and the step.
    sampling: tuple[Triple, ...] = ()
    #: Limits of the hardware that the registers break.
    violations: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.kind} {self.mode}".strip()

    @property
    def maps(self) -> tuple[FeatureMap, ...]:
        return self.inputs + ((self.first_sums,) if self.first_sums else ())

    @property
    def parameters(self) -> list[Span]:
        return [*self.weights, *self.records, *([self.table.span] if self.table else [])]

    @property
    def reads(self) -> list[Span]:
        return [span for tensor in self.maps for span in tensor.spans] + self.parameters

    @property
    def writes(self) -> list[Span]:
        return self.output.spans if self.output else []

    @property
    def macs(self) -> int:
        if self.kind not in ("conv", "depthwise"):
            return 0
        depth = self.inputs[0].shape[2] if self.kind == "conv" else 1
        return math.prod(self.shape) * math.prod(self.window.taps) * depth


@dataclass(frozen=True, slots=True)
class Transfer:
    """A DMA of planes of rows of bytes. With `indices`, one side's rows are picked by them."""

    source: Span
    destination: Span
    indices: Span | None = None
    gathers: bool = False

    name = "dma"

    @property
    def reads(self) -> list[Span]:
        return [self.source, *filter(None, [self.indices])]

    @property
    def writes(self) -> list[Span]:
        return [self.destination]


@dataclass(frozen=True, slots=True)
class Wait:
    """Wait until only the newest `leaves` transfers, or kernels, are still running."""

    for_transfers: bool
    leaves: int


Operation = Kernel | Transfer | Wait
