"""What is wrong with a stream whatever its inputs are. Addresses are followed byte for byte."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.delegate import Blob
from .counts import count
from .decoder import decode
from .executor import place_of
from .isa import BadStream, NotModelled
from .memory import Memory, outside, region_name, region_sizes
from .operations import CONSTANTS, PERSISTENT, FeatureMap, Kernel, Span, Transfer, Wait

_OUTSTANDING_KERNELS = 2


class Hazard(NamedTuple):
    kind: str
    message: str
    #: False where only the hardware could tell whether it does harm.
    is_certain: bool = True


class _Running(NamedTuple):
    name: str
    reads: list[Span]
    writes: list[Span]


def hazards(blob: Blob) -> list[Hazard]:
    """The first hazard of each kind. Raises NotModelled where the stream cannot be followed."""
    if blob.missing:
        raise NotModelled("a delegate whose blocks lie in a .ptd file that is not at hand")
    found: dict[tuple[str, bool], Hazard] = {}
    try:
        for hazard in _Walk(blob).hazards():
            found.setdefault((hazard.kind, hazard.is_certain), hazard)
    except BadStream as error:
        return [*found.values(), Hazard("damage", str(error))]
    return list(found.values())


class _Walk:
    def __init__(self, blob: Blob) -> None:
        self.blob, self.stream = blob, decode(blob.commands)
        count(self.stream).require_bounded()
        self.sizes = region_sizes(blob, self.stream)
        #: All ones where a byte has been written, and a slate for comparing two sets of bytes.
        self.written, self.slate = (
            Memory({region: np.zeros(size, np.uint8) for region, size in self.sizes.items()})
            for _ in range(2)
        )
        self.written.regions[CONSTANTS][:] = self.written.regions[PERSISTENT][:] = 255
        self.kernels: deque[_Running] = deque(maxlen=_OUTSTANDING_KERNELS)
        self.transfers: deque[_Running] = deque(maxlen=self.stream.npu.outstanding_transfers)
        self.in_chain = False

    def hazards(self) -> Iterator[Hazard]:
        inputs, outputs = (
            list(map(place_of, side)) for side in (self.blob.inputs, self.blob.outputs)
        )
        if strays := list(self.strays(_Running("the call", outputs, inputs))):
            yield from strays
            return
        self.fill(self.written, inputs, 255)
        number = 0
        for operation in self.stream.operations:
            if isinstance(operation, Wait):
                queue = self.transfers if operation.for_transfers else self.kernels
                while len(queue) > operation.leaves:
                    queue.popleft()
                continue
            running = _Running(
                f"operation {number} ({operation.name})", operation.reads, operation.writes
            )
            number += 1
            if strays := list(self.strays(running)):
                yield from strays
                return
            if isinstance(operation, Transfer):
                yield from self.transfer(operation, running)
            else:
                yield from self.kernel(operation, running)
        for index, span in enumerate(outputs):
            if not self.is_written(span):
                yield Hazard("unwritten", f"parts of output {index} are never written")

    def strays(self, running: _Running) -> Iterator[Hazard]:
        for verb, spans in (("reads", running.reads), ("writes", running.writes)):
            for span in (span for span in spans if span.size):
                (low, high), size = span.bounds, self.sizes.get(span.region, 0)
                if verb == "writes" and span.region == CONSTANTS:
                    yield Hazard("constants", f"{running.name} writes to the constants")
                elif low < 0 or high > size or min(span.shape) < 0:
                    yield Hazard("outside", f"{running.name} {verb} {outside(span, size)}")

    def transfer(self, transfer: Transfer, running: _Running) -> Iterator[Hazard]:
        for kernel in self.kernels:
            if overwrites := self.meet(running.writes, kernel.reads + kernel.writes):
                # Vela writes such streams for U85, and no board has shown whether they go wrong.
                message = f"{running.name} overwrites bytes of {kernel.name} with no KERNEL_WAIT"
                yield Hazard("wait", message, is_certain=not self.stream.npu.is_u85)
            if not overwrites and self.meet(running.reads, kernel.writes):
                yield Hazard(
                    "wait", f"{running.name} reads what {kernel.name} writes, with no KERNEL_WAIT"
                )
        self.transfers.append(running)
        if transfer.indices is None:
            # A copy of unwritten bytes does no harm until something computes with them.
            self.written.view(transfer.destination)[:] = self.written.view(transfer.source)
            return
        if not self.is_written(transfer.indices):
            yield Hazard("unwritten", f"{running.name} reads indices that nothing has written")
        self.fill(self.written, running.writes, 255)

    def kernel(self, kernel: Kernel, running: _Running) -> Iterator[Hazard]:
        name = running.name
        yield from (Hazard("limit", f"{name}: {violation}") for violation in kernel.violations)
        for transfer in self.transfers:
            touched = running.reads + running.writes
            if self.meet(touched, transfer.writes) or self.meet(running.writes, transfer.reads):
                yield Hazard("wait", f"{name} shares bytes with {transfer.name}, with no DMA_WAIT")
        unwritten = [span for span in kernel.parameters if not self.is_written(span)]
        unwritten += [
            s for tensor in kernel.maps if not self.has_all(kernel, tensor) for s in tensor.spans
        ]
        if unwritten:
            where = region_name(unwritten[0].region)
            yield Hazard("unwritten", f"{name} reads bytes of the {where} that nothing has written")
        others = [
            s for tensor in kernel.maps if not _is_in_step(kernel, tensor) for s in tensor.spans
        ]
        if self.meet(running.writes, others + kernel.parameters):
            yield Hazard("overlap", f"{name} writes over its own input")
        self.fill(self.written, running.writes, 255)
        # A chain of operations runs as one.
        if self.in_chain and self.kernels:
            head = self.kernels.pop()
            running = _Running(head.name, head.reads + running.reads, head.writes + running.writes)
        self.kernels.append(running)
        self.in_chain = bool(kernel.output and kernel.output.chained)

    def is_written(self, span: Span) -> bool:
        return span.region == CONSTANTS or not (~self.written.view(span)).any()

    def has_all(self, kernel: Kernel, tensor: FeatureMap) -> bool:
        """A stride that is longer than the kernel passes over some pixels."""
        if all(map(self.is_written, tensor.spans)):
            return True
        window = kernel.window
        missing = self.written.load(tensor._replace(dtype=f"i{tensor.width}")) != -1
        for axis in (0, 1) if tensor is not kernel.first_sums and not window.upscale else ():
            starts = np.arange(kernel.shape[axis]) * window.stride[axis] - window.padding[axis][0]
            met = np.add.outer(starts, np.arange(0, window.extent[axis], window.dilation[axis]))
            missing = missing.compress(np.isin(np.arange(tensor.shape[axis]), met), axis)
        return not missing.any()

    @staticmethod
    def fill(memory: Memory, spans: Sequence[Span], byte: int) -> None:
        for span in spans:
            memory.view(span, "i")[...] = -1 if byte else 0

    def meet(self, first: Sequence[Span], second: Sequence[Span]) -> bool:
        """Whether two sets of spans have a byte in common."""
        pairs = [
            (a, b) for a in first for b in second if a.region == b.region and a.size and b.size
        ]
        pairs = [
            (a, b) for a, b in pairs if a.bounds[0] < b.bounds[1] and b.bounds[0] < a.bounds[1]
        ]
        if not pairs:
            return False
        self.fill(self.slate, marked := [a for a, _ in pairs], 255)
        shared = any(self.slate.view(b).any() for _, b in pairs)
        self.fill(self.slate, marked, 0)
        return shared


def _is_in_step(kernel: Kernel, tensor: FeatureMap) -> bool:
    """Whether each element of the output replaces just the element that it is computed from."""
    if kernel.output is None or kernel.order != (0, 1, 2) or kernel.reversed_axis is not None:
        return False
    is_pointwise = kernel.kind != "conv" and kernel.window.extent == (1, 1)
    layouts = [
        [(span.region, span.base, span.width, _steps(span)) for span in side.spans]
        for side in (tensor, kernel.output)
    ]
    return (is_pointwise or tensor is kernel.first_sums) and layouts[0] == layouts[1]


def _steps(span: Span) -> list[tuple[int, int]]:
    return [(size, stride) for size, stride in zip(span.shape, span.strides) if size > 1]
