"""The regions that a stream addresses, and tensors as views of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..integers.primitives import Array, Values
from ..ir.delegate import Blob
from .decoder import Stream
from .isa import BadStream, NotModelled
from .operations import CONSTANTS, FAST_SCRATCH, PERSISTENT, SCRATCH, TABLE_MEMORY, FeatureMap, Span

MAX_REGION_BYTES = 2**30
REGION_NAMES = {
    CONSTANTS: "constants", SCRATCH: "scratch", FAST_SCRATCH: "fast scratch", PERSISTENT: "state",
    TABLE_MEMORY: "tables",
}  # fmt: skip


def region_name(region: int) -> str:
    return REGION_NAMES.get(region, f"region {region}")


def fast_scratch_size(stream: Stream) -> int:
    """No blob states it, so it is the highest address that the stream writes there."""
    spans = (span for operation in stream.work for span in operation.writes)
    return max((span.bounds[1] for span in spans if span.region == FAST_SCRATCH), default=0)


def region_sizes(blob: Blob, stream: Stream) -> dict[int, int]:
    sizes = {
        CONSTANTS: len(blob.weights), SCRATCH: blob.scratch, PERSISTENT: blob.persistent,
        FAST_SCRATCH: max(fast_scratch_size(stream), 0), TABLE_MEMORY: stream.npu.table_memory,
    }  # fmt: skip
    if max(sizes.values()) > MAX_REGION_BYTES:
        raise NotModelled(f"a region above {MAX_REGION_BYTES:,} bytes")
    return sizes


class Memory:
    def __init__(self, regions: dict[int, Array]) -> None:
        self.regions = regions

    def view(self, span: Span, kind: str = "u") -> Array:
        return strided(self.regions, span, f"<{kind}{span.width}")

    def constant(self, span: Span) -> bytes:
        """Weights, scales or a table."""
        return self.view(span).tobytes()

    def read(self, span: Span, dtype: str) -> Values:
        return self.view(span, dtype[0])

    def write(self, span: Span, values: Values) -> None:
        np.copyto(self.writable(span), values.reshape(span.shape), "unsafe")

    def copy(self, source: Span, destination: Span) -> None:
        self.writable(destination)[:] = self.view(source)

    def load(self, tensor: FeatureMap) -> Values:
        return assembled(tensor, tensor.dtype, lambda span: self.view(span, tensor.dtype[0]))

    def store(self, tensor: FeatureMap, values: Values) -> None:
        for where, span in tensor.pieces():
            self.write(span, values[where])

    def writable(self, span: Span) -> Array:
        if span.region == CONSTANTS:
            raise BadStream("an operation writes to the constants")
        return self.view(span)


def strided(regions: Mapping[int, Array], span: Span, dtype: Any) -> Array:
    """A view of a region that has one item for each address."""
    if not span.size:
        return np.zeros(span.shape, dtype)
    # NumPy would let any view of an empty buffer pass.
    region = regions.get(span.region, np.zeros(0))
    if span.bounds[0] < 0 or span.bounds[1] > len(region) or min(span.shape) < 0:
        raise BadStream(outside(span, len(region)))
    strides = [stride * region.itemsize for stride in span.strides]
    return np.ndarray(span.shape, dtype, region, span.base * region.itemsize, strides)


def assembled(tensor: FeatureMap, dtype: Any, view: Callable[[Span], Array], *inner: int) -> Array:
    """A tensor from its pieces. `inner` are the sizes of further axes that each view has."""
    values = np.empty((*tensor.shape, *inner), dtype)
    for where, span in tensor.pieces():
        values[where] = view(span).reshape(values[where].shape)
    return values


def outside(span: Span, size: int) -> str:
    low, high = span.bounds
    return f"byte {low if low < 0 else high - 1:,} of the {region_name(span.region)}, which has {size:,}"
