"""What a stream does, counted from its operations with no model of their speed."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .decoder import Stream
from .isa import NotModelled
from .operations import CONSTANTS, Kernel

MAX_MACS = 10**11
MAX_BYTES = 2**33


@dataclass(frozen=True)
class Counts:
    """Each operand counts once for each operation that names it, however often the NPU fetches it."""

    operations: int = 0
    macs: int = 0
    bytes_moved: int = 0
    #: The bytes read from the constants. A broadcast operand counts for each result that uses it.
    constant_bytes: int = 0
    #: Elements that pass through the output stage or a pool's window.
    elements: int = 0
    #: The same work in whole blocks of channels, which is how the NPU takes it.
    lanes: int = 0
    #: The pixels read and written. Each is a transfer of its own, however few channels it has.
    pixels: int = 0

    def require_bounded(self) -> None:
        if self.macs > MAX_MACS or self.bytes_moved + self.elements > MAX_BYTES:
            raise NotModelled(
                f"a stream of more than {MAX_MACS:,} MACs or {MAX_BYTES:,} bytes moved"
            )


def count(stream: Stream) -> Counts:
    work = stream.work
    kernels = [operation for operation in work if isinstance(operation, Kernel)]
    reads = [span for operation in work for span in operation.reads]
    return Counts(
        len(work),
        sum(kernel.macs for kernel in kernels),
        sum(span.size for span in reads)
        + sum(s.size for operation in work for s in operation.writes),
        sum(span.size for span in reads if span.region == CONSTANTS) + sum(map(_repeats, kernels)),
        sum(
            math.prod(k.shape) * (math.prod(k.window.taps) if k.kind == "pool" else 1)
            for k in kernels
        ),
        sum(map(_lanes, kernels)),
        sum(math.prod(m.shape[:2]) for k in kernels for m in (*k.maps, k.output) if m and m.spans),
    )


def _repeats(kernel: Kernel) -> int:
    stored = (m for m in kernel.inputs if m.spans and m.region == CONSTANTS)
    return sum(max(math.prod(kernel.shape) - math.prod(m.shape), 0) * m.width for m in stored)


def _lanes(kernel: Kernel) -> int:
    rows, columns, depth = kernel.shape
    inner = -(-kernel.inputs[0].shape[2] // 8) if kernel.kind == "conv" else 1
    return rows * columns * -(-depth // 16) * math.prod(kernel.window.taps) * inner
