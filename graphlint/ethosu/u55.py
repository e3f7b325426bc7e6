"""The registers of Ethos-U55 and U65."""

from __future__ import annotations

from typing import Any

from ..ir.scale import Scale
from . import isa
from .isa import NotModelled
from .operations import TABLE_MEMORY, FeatureMap, Span, Table, Transfer, WeightLayout, Window
from .registers import UNARY, Registers, named

_FORCED_TYPES = {2: "u1", 3: "i1", 5: "i2"}
_FIRST_TABLE = 16


class U55(Registers):
    def rounding(self, tensor: str) -> str:
        return named(isa.U55_ROUNDINGS, self.bits(f"{tensor}_precision", 14, 2), "rounding mode")

    def operands(self, mode: str) -> dict[str, Any]:
        inputs = [self.feature_map("ifm", self.shape)]
        if mode not in UNARY:
            scalar = self.number("scalar", self.dtype("ifm2"))
            shape = self.broadcast(self.bits("ifm2_broadcast", 0, 3))
            second = self.feature_map(
                "ifm2", shape, scalar if self.bits("ifm2_broadcast", 7) else None
            )
            inputs.insert(0 if self.bits("ifm2_broadcast", 6) else 1, second)
        is_scaled = mode in ("add", "sub") and inputs[0].width < 4
        scales = self.input_scales(inputs[0].width) if is_scaled else ()
        return {"inputs": tuple(inputs), "input_scales": scales}

    def input_scales(self, width: int) -> tuple[Scale, ...]:
        """Either both operands get a 16-bit factor, or one a full scale and the other a fixed shift."""
        scaled, second = self.bits("ifm_precision", 8, 2), self.bits("opb_scale", 16, 16)
        if not scaled:
            return Scale(self.bits("opa_scale", 16, 16)), Scale(second)
        early = 20 if width == 1 else 15
        fixed = 1 << early - 1
        if second not in (0, 1, fixed):
            raise NotModelled("an add or sub with a 32-bit operand scale beside a 16-bit one")
        multiplier, shift = self.bits("opa_scale", 16, 32), self.bits("opa_scale", 0, 6)
        full = Scale(multiplier, shift, self.rounding("ifm"), early)
        return (full, Scale(fixed)) if scaled == 1 else (Scale(fixed), full)

    def particulars(
        self, kind: str, mode: str, parameter: int, window: Window, inputs: tuple[FeatureMap, ...]
    ) -> dict[str, Any]:
        if not inputs or (kind == "pool" and parameter > 2) or parameter > 9:
            raise NotModelled(f"{kind} {mode} on this NPU")
        output = self.feature_map("ofm", self.shape)
        fields: dict[str, Any] = {
            "output": output,
            "scale": self.scale(kind, mode, inputs[0], output),
        }
        is_scaled = kind == "elementwise" or self.bits("ofm_precision", 8)
        if not is_scaled and kind == "pool":
            fields["scale"] = Scale(1)
        elif not is_scaled:
            fields["records"] = self.spans("scale", self.npu.streams)
        weights = self.weights(kind, window) if kind in ("conv", "depthwise") else {}
        return fields | weights | self.activation(output.dtype)

    def scale(self, kind: str, mode: str, image: FeatureMap, output: FeatureMap) -> Scale:
        multiplier, shift = self.bits("ofm_scale", 16, 32), self.bits("ofm_scale", 0, 6)
        if mode in ("min", "max", "shl", "shr", "clz"):
            multiplier, shift = 1, 0
        elif kind == "elementwise" and 4 in (image.width, output.width):
            multiplier = 1
        return Scale(multiplier, shift, self.rounding("ofm"))

    def weights(self, kind: str, window: Window) -> dict[str, Any]:
        shape, traversal = self.weight_shape(kind, window)
        wide, streams = self.dtype("ifm")[1] == "2", self.npu.streams
        layout = WeightLayout(
            False, streams, shape, traversal, self.size("block_depth"),
            microblock=4 if self.npu.macs == 32 else 8,
            input_block=16 if wide or traversal == "kernel first" else 32,
            wide_input=wide, stride=window.stride, dilation=window.dilation,
        )  # fmt: skip
        return {"weights": self.spans("weight", streams), "layout": layout}

    def activation(self, dtype: str) -> dict[str, Any]:
        function, forced = self.bits("activation", 0, 5), self.bits("activation", 12, 3)
        reads = named(_FORCED_TYPES, forced, "clip range") if forced else dtype
        clip = self.limits(reads) if reads[1] in "12" else None
        if not function:
            return {"clip": clip}
        if function in isa.U55_CURVES and reads == "i2":
            return {"clip": clip, "curve": isa.U55_CURVES[function]}
        if function < _FIRST_TABLE or clip is None:
            raise NotModelled("the built-in tanh and sigmoid of int8, or a table of 32-bit values")
        start = self.npu.table_memory - 2048 + 256 * (function - _FIRST_TABLE)
        size = 2048 if reads[1] == "2" else 256 * int(dtype[1])
        return {"clip": clip, "table": Table(Span.of(TABLE_MEMORY, start, size), reads, dtype)}

    def transfer(self) -> Transfer:
        if self.bits("src_region", 9, 2):
            raise NotModelled("a DMA that reads with strides")
        shape = _, rows, length = self.block_shape("dst")
        pitch = length + self.address("skip0")
        strides = rows * length + self.address("skip1"), pitch, 1
        source = Span(*self.end("src"), shape, (rows * length, length, 1))
        return Transfer(source, Span(*self.end("dst"), shape, strides))
