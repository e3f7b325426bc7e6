"""The registers of Ethos-U85."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..ir.scale import Scale
from . import isa
from .isa import NotModelled
from .operations import (
    TABLE_MEMORY,
    FeatureMap,
    Span,
    Table,
    Transfer,
    Triple,
    WeightLayout,
    Window,
)
from .registers import UNARY, Registers, named, signed

_SCALAR = 8
_LARGEST_BLOCK = 128, 128, 1024


class U85(Registers):
    def scale(self, name: str) -> Scale:
        rounding = named(isa.U85_ROUNDINGS, self.bits(name, 13, 3), "rounding mode")
        return Scale(
            self.bits(name, 16, 31), self.bits(name, 0, 6), rounding, self.bits(name, 6, 5)
        )

    def operands(self, mode: str) -> dict[str, Any]:
        def operand(tensor: str) -> FeatureMap:
            axes = self.bits(f"{tensor}_broadcast", 0, 4)
            scalar = self.values["scalar"] >> 16 if axes == _SCALAR else None
            return self.feature_map(tensor, self.broadcast(axes), scalar)

        tensors = ("ifm",) if mode in UNARY else ("ifm", "ifm2")
        inputs = tuple(map(operand, tensors))
        is_scaled = mode not in ("mul", "div") and inputs[0].width < 4
        tensors = ("ifm", "ifm2") if mode == "lrelu" else tensors
        scales = tuple(self.scale(f"{tensor}_scale") for tensor in tensors if is_scaled)
        return {"inputs": inputs, "input_scales": scales}

    def particulars(
        self, kind: str, mode: str, parameter: int, window: Window, inputs: tuple[FeatureMap, ...]
    ) -> dict[str, Any]:
        fields = self.storing() | self.activation() | {"scale": self.scale("ofm_scale")}
        if kind == "elementwise":
            if mode == "mul" and inputs[0].width == 4:
                fields["scale"] = fields["scale"]._replace(multiplier=1)
            return fields
        if kind == "resize":
            return fields | {"sampling": tuple(map(self.sampling, "yx"))}
        if kind == "conv" and parameter:
            if window.extent != (1, 1):
                raise NotModelled("computed weights for a kernel above 1x1")
            weights = self.feature_map("ifm2", (1, self.shape[2], inputs[0].shape[2]))
            fields["inputs"] = (*inputs, weights)
        elif kind != "pool":
            fields |= self.weights(kind, window)
        return fields | self.accumulators()

    def storing(self) -> dict[str, Any]:
        order = named(isa.TRANSPOSES, self.bits("ofm_precision", 11, 3), "transpose")
        height, width, depth = (self.shape[axis] for axis in order)
        is_stored = self.bits("ofm_precision", 14, 2) != 3
        output = self.feature_map("ofm", (height, width, depth)) if is_stored else None
        flipped = self.bits("ofm_precision", 9, 2)
        return {"output": output, "order": order, "reversed_axis": flipped - 1 if flipped else None}

    def accumulators(self) -> dict[str, Any]:
        start = self.bits("acc_format", 4, 2)
        fields: dict[str, Any] = {"keeps_sums": start == 1}
        if start == 2:
            fields["first_sums"] = self.feature_map("ifm2", self.shape)
        if self.bits("acc_format", 6):
            return fields | {"output": None}
        if not self.bits("ofm_precision", 8):
            fields["records"] = self.spans("scale", 1)
            fields["record_sizes"] = (6, 2) if self.bits("acc_format", 0) else (4, 4)
        return fields

    def sampling(self, axis: str) -> Triple:
        parts, step = self.bits(f"resize_{axis}_n", 0, 11) + 1, f"resize_{axis}_step"
        offset = signed(self.values[f"resize_{axis}_offset"], 12)
        return parts, offset, self.bits(step, 0, 4) * parts + self.bits(step, 16, 11)

    def weights(self, kind: str, window: Window) -> dict[str, Any]:
        """The depths of the microblock and the input block are in no register."""
        shape, traversal = self.weight_shape(kind, window)
        macs, streams, wide = self.npu.macs, self.npu.streams, self.dtype("ifm")[1] == "2"
        fast, sparse = (bool(self.bits("weight_format", bit)) for bit in (0, 4))
        area = named(isa.MICROBLOCK_AREAS, self.bits("acc_format", 8, 3), "microblock")
        microblock = max(macs // (8 * area), 4 * streams)
        input_block = 128 if sparse and not wide else 64
        if traversal == "kernel first":
            input_block = 16
        elif macs <= 256 and microblock == 16 and not sparse:
            input_block = 32
        layout = WeightLayout(
            True, streams, shape, traversal, self.size("block_depth"), microblock, input_block, wide,
            window.stride, window.dilation, sparse, fast,
            idle_taps=6 if macs > 512 else 2 if wide or macs == 512 else 0,
        )  # fmt: skip
        return {"weights": self.spans("weight", 1 if fast else streams), "layout": layout}

    def activation(self) -> dict[str, Any]:
        function, table = self.bits("activation", 0, 5), None
        if function:
            reads, gives = named(isa.TABLES, function, "activation function")
            size = 2048 if reads == "i2" else 256 * int(gives[1])
            table = Table(
                Span.of(TABLE_MEMORY, self.bits("activation", 5, 3) * size, size), reads, gives
            )
        low, high = self.limits(table.reads if table else self.dtype("ofm"))
        # A forced range on a 32-bit tensor may reach up to 65,535.
        clip = low, high if high >= low else self.values["activation_max"]
        fields = {"table": table, "curve": isa.U85_CURVES.get(function)}
        return fields | {"clip": None if self.bits("activation", 12) else clip}

    def transfer(self) -> Transfer:
        shape = planes, rows, length = self.block_shape("src")

        def side(name: str) -> Span:
            strides = self.address(f"{name}_stride1"), self.address(f"{name}_stride0"), 1
            choices = (
                self.bits("index_max", 16, 31) + 1 if self.bits(f"{name}_region", 11) else rows
            )
            return Span(*self.end(name), (planes, choices, length), strides)

        gathers, scatters = (self.bits(f"{name}_region", 11) for name in ("src", "dst"))
        indices = None
        if gathers or scatters:
            strides = 4 * rows + self.address("index_skip1"), 4
            indices = Span(
                self.bits("index_region", 0, 3), self.address("index"), shape[:2], strides, 4
            )
        return Transfer(side("src"), side("dst"), indices, bool(gathers))

    def violations(self, mode: str, fields: Mapping[str, Any]) -> Iterator[str]:
        yield from super().violations(mode, fields)
        output, order = fields["output"], fields["order"]
        changes = order != (0, 1, 2), fields["reversed_axis"] is not None, output and output.chained
        if sum(map(bool, changes)) > 1:
            yield "an output can be transposed, reversed or chained, but only one of these"
        block = [self.size(f"block_{side}") for side in ("height", "width", "depth")]
        if changes[0] and any(block[axis] > most for axis, most in zip(order, _LARGEST_BLOCK)):
            yield "the block is too large for a transposed output"
        if output and output.bricks and order[2] != 2 and block[order[2]] % 16:
            yield "a block that is transposed into bricks must fill whole ones"
        if "sampling" in fields:
            if changes[0] or self.values["upscale"] or block[0] != 1:
                yield "a resize cannot transpose, upscale, or have blocks of several rows"
            if any(not -parts <= offset < parts for parts, offset, _ in fields["sampling"]):
                yield "a resize must start within one pixel of the image's edge"
        if (
            mode in ("div", "shl", "shr", "lsr")
            and fields["scale"].multiplier != 1 << fields["scale"].shift
        ):
            yield f"{mode} cannot scale its result"
