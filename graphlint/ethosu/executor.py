"""Running a delegate's command stream, one operation after another."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..integers.fingerprints import Algebra
from ..integers.primitives import Array, OutOfRange, Values, gathered, in_bits, scattered, within
from ..integers.scaling import scaled
from ..ir.delegate import Blob, BlobTensor
from ..progress import counted
from . import arithmetic
from .counts import count
from .decoder import decode
from .isa import BadStream, NotModelled
from .memory import Memory, region_sizes
from .operations import CONSTANTS, PERSISTENT, SCRATCH, FeatureMap, Kernel, Span, Transfer
from .shadow import Shadow
from .weights import decode_records, decode_weights

#: A large elementwise operation is computed about this many elements at a time.
_BAND = 2**17


class Executor:
    """One delegate. Its state lasts from run to run, and its scratch starts each with other bytes."""

    def __init__(self, blob: Blob) -> None:
        if blob.missing:
            raise NotModelled("a delegate whose blocks lie in a .ptd file that is not at hand")
        self.blob, self.stream = blob, decode(blob.commands)
        count(self.stream).require_bounded()
        sizes = region_sizes(blob, self.stream)
        self._decoded: dict[Any, Any] = {}
        self._chained: dict[int, Values] = {}
        self._sums: Values = None
        self._runs = 0
        #: If set, it gets each operation's result.
        self.stored: list[Array] | None = None
        #: Gives what is used in place of each tensor that is read or stored, or that goes into a table.
        self.adjust: Callable[[Values], Values] = lambda values: values
        self.memory = Memory({region: np.zeros(size, np.uint8) for region, size in sizes.items()})
        self.memory.regions[CONSTANTS] = np.frombuffer(blob.weights, np.uint8)
        self.reset()

    def on_fingerprints(self, algebra: Algebra) -> Executor:
        """The same delegate, with memory that nothing has written. Weights are decoded once for both."""
        twin = copy(self)
        twin.memory, twin._chained, twin._sums = Shadow(algebra, self.memory), {}, None
        return twin

    def reset(self) -> None:
        state = self.memory.regions[PERSISTENT]
        state[:] = np.frombuffer(
            self.blob.first_state.ljust(len(state), b"\0"), np.uint8, len(state)
        )

    def prepare(self) -> None:
        """Refuse what the NPU would not run right, and decode all weights before the first run."""
        for operation in self.stream.work:
            if isinstance(operation, Transfer) and operation.source.region == CONSTANTS:
                self._transfer(operation)
            elif isinstance(operation, Kernel) and operation.violations:
                raise BadStream(operation.violations[0])
            elif isinstance(operation, Kernel) and operation.layout:
                self._weights(operation)

    def run(self, inputs: Sequence[bytes]) -> list[bytes]:
        """Inputs and outputs are raw bytes, bound by position."""
        self._runs += 1
        self.memory.regions[SCRATCH][:] = 0x5B * self._runs % 256
        for tensor, data in zip(self.blob.inputs, inputs, strict=True):
            self.memory.view(place_of(tensor))[:] = np.frombuffer(data, np.uint8)
        self.execute()
        return [self.memory.view(place_of(tensor)).tobytes() for tensor in self.blob.outputs]

    def execute(self) -> None:
        """The stream alone, on the memory as it is."""
        try:
            for operation in counted(self.stream.work, "NPU operation"):
                if isinstance(operation, Transfer):
                    self._transfer(operation)
                else:
                    self._kernel(operation)
        except OutOfRange as what:
            raise NotModelled(str(what)) from None

    def _transfer(self, transfer: Transfer) -> None:
        memory, source, destination = self.memory, transfer.source, transfer.destination
        if transfer.indices is None:
            return memory.copy(source, destination)
        last = (source if transfer.gathers else destination).shape[1] - 1
        indices = memory.read(transfer.indices, "i4")
        indices = within(indices, low=0, high=last, what="an index beyond its table")
        if transfer.gathers:
            rows = gathered(memory.read(source, "u1"), indices, dtype="u1")
        else:
            old, new = memory.read(destination, "u1"), memory.read(source, "u1")
            rows = scattered(old, indices, new, dtype="u1")
        return memory.write(destination, rows)

    def _read(self, tensor: FeatureMap) -> Values:
        if tensor.scalar is not None:
            return np.full((1, 1, 1), tensor.scalar, np.int64)
        if not tensor.chained:
            return self.adjust(self.memory.load(tensor))
        if tensor.region in self._chained and self._chained[tensor.region].shape == tensor.shape:
            return self._chained[tensor.region].astype(tensor.dtype)
        raise NotModelled("a chained operand that is not the chain's whole result")

    def _load(self, tensor: FeatureMap) -> Values:
        return _less_zero_point(self._read(tensor), tensor)

    def _bytes(self, spans: Sequence[Span]) -> tuple[bytes, ...]:
        return tuple(map(self.memory.constant, spans))

    def _weights(self, kernel: Kernel) -> Array:
        assert kernel.layout
        streams = self._bytes(kernel.weights)
        key = kernel.layout, *(hashlib.sha256(data).digest() for data in streams)
        if key not in self._decoded:
            self._decoded[key] = decode_weights(kernel.layout, streams)
        return self._decoded[key]

    def _kernel(self, kernel: Kernel) -> None:
        is_plain = kernel.kind == "elementwise" and not kernel.first_sums and not kernel.keeps_sums
        if is_plain and kernel.output and math.prod(kernel.shape) > _BAND:
            return self._store(kernel, kernel.output, self._in_bands(kernel, kernel.output))
        values = self._computed(kernel, list(map(self._load, kernel.inputs)))
        if kernel.first_sums:
            values = values + self._load(kernel.first_sums)
        elif kernel.keeps_sums:
            if self._sums is None or self._sums.shape != kernel.shape:
                raise NotModelled("accumulators that are kept for an operation of another shape")
            values = values + self._sums
        if kernel.sum_bits:
            values = in_bits(values, kernel.sum_bits, "a sum")
        if kernel.kind != "elementwise":
            self._sums = values
        if kernel.output:
            self._store(kernel, kernel.output, self._finished(kernel, kernel.output, values))
        return None

    def _in_bands(self, kernel: Kernel, output: FeatureMap) -> Values:
        """Arithmetic takes eight bytes for each element, several times over."""
        operands, (height, width, depth) = list(map(self._read, kernel.inputs)), kernel.shape
        rows, columns = max(_BAND // (width * depth), 1), max(_BAND // depth, 1)

        def band(y: int, x: int) -> Values:
            where = slice(y, y + rows), slice(x, x + columns)
            pieces = [
                _less_zero_point(
                    whole[
                        tuple(at if size > 1 else slice(1) for at, size in zip(where, whole.shape))
                    ],
                    tensor,
                )
                for whole, tensor in zip(operands, kernel.inputs)
            ]
            part = replace(kernel, shape=(min(rows, height - y), min(columns, width - x), depth))
            return self._finished(part, output, self._computed(part, pieces)).astype(output.dtype)

        return np.concatenate([
            np.concatenate([band(y, x) for x in range(0, width, columns)], 1)
            for y in range(0, height, rows)
        ])  # fmt: skip

    def _computed(self, kernel: Kernel, operands: list[Values]) -> Values:
        if kernel.kind == "elementwise":
            if kernel.mode not in arithmetic.ELEMENTWISE:
                raise NotModelled(kernel.name)
            if kernel.mode == "lrelu" and kernel.input_scales:
                operands = operands * 2
            operands = list(map(scaled, operands, kernel.input_scales)) or operands
            return np.broadcast_to(
                arithmetic.ELEMENTWISE[kernel.mode](kernel, *operands), kernel.shape
            )
        if kernel.kind == "resize":
            return arithmetic.resize(kernel, *operands)
        if kernel.kind == "pool":
            if not operands:
                return np.zeros(kernel.shape, np.int64)
            # Without padding, U55 and U65 leave the division to the output's scale.
            only_adds = not self.stream.npu.is_u85 and not any(map(any, kernel.window.padding))
            mode = "sum" if kernel.mode == "average" and only_adds else kernel.mode
            if mode == "reduce_sum" and kernel.shape[2] != 1:
                raise BadStream("a sum over channels has several channels")
            return arithmetic.POOLS[mode](kernel, *operands)
        weights = self._weights(kernel) if kernel.layout else operands[1][0, :, None, None]
        return arithmetic.conv(kernel, operands[0], weights)

    def _finished(self, kernel: Kernel, output: FeatureMap, values: Values) -> Values:
        scale = kernel.scale
        if kernel.records:
            key = self._bytes(kernel.records), kernel.shape[2], kernel.record_sizes
            if key not in self._decoded:
                self._decoded[key] = decode_records(*key)
            bias, multiplier, shift = self._decoded[key]
            values, scale = values + bias, scale._replace(multiplier=multiplier, shift=shift)
        is_u55 = not self.stream.npu.is_u85
        if is_u55 and kernel.mode == "lrelu":
            values = np.where(values < 0, scaled(values, scale), values)
        else:
            values = scaled(values, scale)
        if kernel.curve:
            table = kernel.table
            points = self.memory.constant(table.span) if table else arithmetic.built_in_curve()
            values = arithmetic.curved(values, curve=kernel.curve, data=points)
        # On U55 and U65, a 32-bit result has a zero point only if it is clipped to a narrower range.
        values = values + (0 if is_u55 and not kernel.clip else output.zero_point)
        if kernel.clip:
            values = np.clip(values, min(kernel.clip), kernel.clip[1])
        elif is_u55 and kernel.mode == "mul":
            # It saturates, which the softmax that Vela writes for TFLite counts on.
            values = np.clip(values, -(2**31), 2**31 - 1)
        elif is_u55:
            values = in_bits(values, 32)
        if kernel.table and not kernel.curve:
            return arithmetic.through_table(
                self.adjust(values), kernel.table, self.memory.constant(kernel.table.span)
            )
        return values

    def _store(self, kernel: Kernel, output: FeatureMap, values: Values) -> None:
        values = self.adjust(values.astype(output.dtype))
        if self.stored is not None:
            self.stored.append(values)
        if kernel.reversed_axis is not None:
            values = np.flip(values, kernel.reversed_axis)
        if output.chained:
            self._chained[output.region] = values
        else:
            self.memory.store(output, values.transpose(kernel.order))


def _less_zero_point(values: Values, tensor: FeatureMap) -> Values:
    return values.astype(np.int64) - tensor.zero_point


def place_of(tensor: BlobTensor) -> Span:
    """ExecuTorch's runtime takes every input and output to lie in the scratch."""
    return Span.of(SCRATCH, tensor.offset, tensor.size)
