"""The registers that all three NPUs share. They are sticky, so an operation reads only its own."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from . import isa
from .isa import BadStream, NotModelled, Npu
from .operations import (
    TABLE_MEMORY,
    FeatureMap,
    Kernel,
    Span,
    Transfer,
    Triple,
    Window,
)

T = TypeVar("T")
MAX_ELEMENTS = 2**26
UNARY = ("lrelu", "abs", "clz", "not")
_CHAINED = 2


def signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def named(table: Mapping[int, T], number: int, what: str) -> T:
    if number not in table:
        raise NotModelled(f"{what} number {number}")
    return table[number]


def _bounded(elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise NotModelled(f"an operation on more than {MAX_ELEMENTS:,} elements")


class Registers(ABC):
    def __init__(self, npu: Npu) -> None:
        self.npu = npu
        self.values: defaultdict[str, int] = defaultdict(int)

    def bits(self, name: str, first: int, count: int = 1) -> int:
        return self.values[name] >> first & (1 << count) - 1

    def size(self, name: str) -> int:
        return self.values[name] + 1

    def address(self, name: str) -> int:
        value = self.values[name]
        return signed(value >> 16 | (value & 0xFF) << 32, 32 if self.npu.family == "u55" else 40)

    def dtype(self, tensor: str) -> str:
        precision = self.bits(f"{tensor}_precision", 1 if tensor == "ofm" else 2, 2)
        return f"{'ui'[self.bits(f'{tensor}_precision', 0)]}{1 << precision}"

    def number(self, name: str, dtype: str) -> int:
        return signed(self.values[name], 16) if dtype[0] == "i" else self.values[name]

    def feature_map(self, tensor: str, shape: Triple, scalar: int | None = None) -> FeatureMap:
        _bounded(math.prod(shape))
        dtype, region = self.dtype(tensor), self.bits(f"{tensor}_region", 0, 3)
        zero_point = self.number(f"{tensor}_zero_point", dtype)
        if scalar is not None:
            value = signed(scalar, 8 * int(dtype[1])) if dtype[0] == "i" else scalar
            return FeatureMap((1, 1, 1), dtype, zero_point, scalar=value)
        storage = self.bits(f"{tensor}_precision", 14, 2) if self.npu.is_u85 else 0
        if storage == _CHAINED:
            return FeatureMap(shape, dtype, zero_point, region, chained=True)
        if storage:
            raise NotModelled("a tensor in 3x1 tiles, or with no storage")
        address, size = self.address, self.size
        return FeatureMap(
            shape, dtype, zero_point, region,
            tuple(address(f"{tensor}_base{tile}") for tile in "0123"),
            (address(f"{tensor}_stride_y"), address(f"{tensor}_stride_x"), address(f"{tensor}_stride_c")),
            (size(f"{tensor}_width0"), size(f"{tensor}_height0"), size(f"{tensor}_height1")),
            bool(self.bits(f"{tensor}_precision", 6)),
        )  # fmt: skip

    @property
    def shape(self) -> Triple:
        return self.size("ofm_height"), self.size("ofm_width"), self.size("ofm_depth")

    def broadcast(self, axes: int) -> Triple:
        height, width, depth = (1 if axes >> i & 1 else size for i, size in enumerate(self.shape))
        return height, width, depth

    def window(self) -> Window:
        def stride(low: int, high: int) -> int:
            return 1 + self.bits("kernel_stride", low) + 2 * self.bits("kernel_stride", high)

        if self.bits("kernel_stride", 5) or self.values["upscale"] > 2:
            raise NotModelled("4x4 sub-kernels, or an unknown upscaling")
        pad = {side: self.bits(f"pad_{side}", 0, 8) for side in ("top", "bottom", "left", "right")}
        return Window(
            (self.size("kernel_height"), self.size("kernel_width")),
            (stride(1, 9), stride(0, 6)),
            (1 + self.bits("kernel_stride", 4), 1 + self.bits("kernel_stride", 3)),
            ((pad["top"], pad["bottom"]), (pad["left"], pad["right"])),
            self.values["upscale"],
        )

    def image(self, window: Window, mixes_channels: bool) -> FeatureMap:
        """No register holds the input's height or width: they follow from the output's."""
        sides = zip(self.shape, window.stride, window.extent, window.padding)
        padded = [((out - 1) * stride + extent, sum(pads)) for out, stride, extent, pads in sides]
        depth = self.size("ifm_depth") if mixes_channels else self.shape[2]
        _bounded(padded[0][0] * padded[1][0] * depth)
        height, width = (-(-max(n - pads, 0) // (2 if window.upscale else 1)) for n, pads in padded)
        return self.feature_map("ifm", (height, width, depth))

    def spans(self, kind: str, count: int) -> tuple[Span, ...]:
        region = self.bits(f"{kind}_region", 0, 3)
        return tuple(
            Span.of(region, self.address(f"{kind}{i}_base"), self.values[f"{kind}{i}_length"] >> 16)
            for i in range(count)
        )

    def weight_shape(self, kind: str, window: Window) -> tuple[tuple[int, int, int, int], str]:
        depth = self.size("ifm_depth") if kind == "conv" else 1
        _bounded(self.shape[2] * math.prod(window.taps) * depth)
        order = "kernel first" if self.bits("kernel_stride", 2) else "depth first"
        return (self.shape[2], *window.taps, depth), order if kind == "conv" else kind

    def limits(self, dtype: str) -> tuple[int, int]:
        return self.number("activation_min", dtype), self.number("activation_max", dtype)

    def end(self, side: str) -> tuple[int, int]:
        is_internal = self.bits(f"{side}_region", 8)
        return TABLE_MEMORY if is_internal else self.bits(f"{side}_region", 0, 3), self.address(
            side
        )

    def block_shape(self, side: str) -> Triple:
        axes = self.bits(f"{side}_region", 9, 2)
        planes, rows = (self.values[f"size{i}"] if axes > i else 1 for i in (1, 0))
        if min(planes, rows, self.address("length")) < 1:
            raise BadStream("a DMA of no bytes")
        _bounded(planes * rows * self.address("length") // 4)
        return planes, rows, self.address("length")

    def kernel(self, kind: str, parameter: int) -> Kernel:
        fields: dict[str, Any]
        if kind == "elementwise":
            mode = named(isa.ELEMENTWISE, parameter, "elementwise mode")
            if self.values["upscale"]:
                raise NotModelled("an elementwise operation that upscales")
            fields = {"window": Window(), **self.operands(mode)}
        elif kind == "resize":
            mode = named(isa.RESIZES, parameter, "resize mode")
            size = self.size("kernel_height"), self.size("kernel_width"), self.shape[2]
            fields = {"window": Window(), "inputs": (self.feature_map("ifm", size),)}
        else:
            mode = named(isa.POOLS, parameter, "pool mode") if kind == "pool" else ""
            window, mixes_channels = self.window(), kind == "conv" or mode == "reduce_sum"
            inputs = () if mode == "none" else (self.image(window, mixes_channels),)
            fields = {"window": window, "inputs": inputs}
            if mode in ("", "sum", "reduce_sum", "average"):
                fields["sum_bits"] = self.wide_sums if self.bits("acc_format", 0, 2) == 1 else 32
        fields |= self.particulars(kind, mode, parameter, fields["window"], fields["inputs"])
        violations = tuple(self.violations(mode, fields))
        return Kernel(kind, mode, self.shape, violations=violations, **fields)

    @property
    def wide_sums(self) -> int:
        return 48 if self.npu.is_u85 else 40

    def violations(self, mode: str, fields: Mapping[str, Any]) -> Iterator[str]:
        """The limits that Vela's own code generators assert."""
        tensors = [tensor for tensor in (*fields["inputs"], fields["output"]) if tensor]
        if any(tensor.bricks and base % 16 for tensor in tensors for base in tensor.bases):
            yield "a tensor in bricks is not aligned to 16 bytes"
        if any(span.base % 16 for span in fields.get("weights", ()) if span.size):
            yield "the weights are not aligned to 16 bytes"
        if len({tensor.width for tensor in fields["inputs"]}) > 1:
            yield "the two operands differ in precision"
        has_wide_sums = mode == "reduce_sum" and self.bits("acc_format", 0, 2) == 1
        if has_wide_sums and (self.npu.is_u85 or fields["inputs"][0].width == 4):
            yield f"this sum over channels cannot use {self.wide_sums}-bit accumulators"

    @abstractmethod
    def operands(self, mode: str) -> dict[str, Any]:
        """An elementwise operation's inputs and their scales."""

    @abstractmethod
    def particulars(
        self, kind: str, mode: str, parameter: int, window: Window, inputs: tuple[FeatureMap, ...]
    ) -> dict[str, Any]:
        """The fields of a `Kernel` that each NPU keeps in its own way."""

    @abstractmethod
    def transfer(self) -> Transfer:
        """The DMA that the registers describe."""
