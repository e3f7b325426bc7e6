"""The instructions of Ethos-U55, U65 and U85, and the driver's payload around them."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import GraphlintError

#: With this bit in its opcode, an instruction has a second word.
LONG = 0x4000
MAX_STREAM_BYTES = 64 * 2**20


class NotModelled(GraphlintError):
    """The stream does something whose effect on the hardware is not known here."""


class BadStream(GraphlintError):
    """No NPU could run this stream as it is."""


def _numbered(text: str) -> dict[int, str]:
    """`10=a b - c` gives a the number 0x10, b 0x11 and c 0x13."""
    table, number = {}, 0
    for word in text.split():
        start, _, name = word.rpartition("=")
        number = int(start, 16) if start else number + 1
        table[number] = name
    return {number: name for number, name in table.items() if name != "-"}


_COMMON = """
0=stop irq conv depthwise - pool elementwise 10=dma dma_wait kernel_wait pmu_mask
100=pad_top pad_left pad_right pad_bottom ifm_depth ifm_precision - upscale - ifm_zero_point
ifm_width0 ifm_height0 ifm_height1 10f=ifm_region - ofm_width ofm_height ofm_depth ofm_precision
block_width block_height block_depth ofm_zero_point - ofm_width0 ofm_height0 ofm_height1
11f=ofm_region kernel_width kernel_height kernel_stride - acc_format activation activation_min
activation_max weight_region scale_region 12f=blockdep src_region dst_region size0 size1
180=ifm2_broadcast 185=ifm2_precision 189=ifm2_zero_point ifm2_width0 ifm2_height0 ifm2_height1
18f=ifm2_region
4000=ifm_base0 ifm_base1 ifm_base2 ifm_base3 ifm_stride_x ifm_stride_y ifm_stride_c
4010=ofm_base0 ofm_base1 ofm_base2 ofm_base3 ofm_stride_x ofm_stride_y ofm_stride_c
4020=weight0_base weight0_length scale0_base scale0_length ofm_scale 4030=src dst length
4080=ifm2_base0 ifm2_base1 ifm2_base2 ifm2_base3 ifm2_stride_x ifm2_stride_y ifm2_stride_c
4090=weight1_base weight1_length
"""
_U55 = """
10d=ifm_ib_end 123=parallel_mode 12d=ab_start 181=scalar 18d=ifm2_ib_start
4025=opa_scale opb_scale 4033=skip0 skip1 4092=scale1_base scale1_length
"""
_U85 = """
7=resize 108=ifm_broadcast 12a=resize_x_n resize_y_n resize_x_offset resize_y_offset weight_format
134=index_region 4025=ifm_scale ifm2_scale scalar
4033=src_stride0 src_stride1 dst_stride0 dst_stride1 index index_max index_skip1
4092=weight2_base weight2_length weight3_base weight3_length resize_x_step resize_y_step 4100=branch
"""
_OPCODES = {False: _numbered(_COMMON + _U55), True: _numbered(_COMMON + _U85)}

POOLS = _numbered("0=max average reduce_sum sum none min argmax_x argmax_y")
RESIZES = _numbered("0=bilinear replicate nearest")
ELEMENTWISE = _numbered(
    "0=mul add sub min max lrelu abs clz shr shl lsr div 10=eq ne ge gt 21=and or xor not 2a=and_not"
)
U55_ROUNDINGS = _numbered("0=double floor natural")
U85_ROUNDINGS = _numbered("0=double natural double_up symmetric to_zero floor")
#: The stored tensor's axes, among the computed one's height, width and depth.
TRANSPOSES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
MICROBLOCK_AREAS = {0: 1, 1: 2, 2: 4, 3: 4, 4: 8, 5: 16}
#: On U85, the type that a table reads and the type that it gives.
TABLES = {
    1: ("u1", "u1"), 4: ("i1", "i1"), 5: ("i1", "i2"), 7: ("i1", "i4"), 8: ("i2", "i2"),
    9: ("i2", "i4"), 10: ("i2", "i2"), 11: ("i2", "i2"),
}  # fmt: skip
U55_CURVES, U85_CURVES = _numbered("3=tanh sigmoid"), _numbered("a=tanh sigmoid")


@dataclass(frozen=True)
class Npu:
    family: str
    macs: int
    shram: int

    @property
    def is_u85(self) -> bool:
        return self.family == "u85"

    @property
    def streams(self) -> int:
        """How many streams the weights are dealt into."""
        return min(max(self.macs // 256, 1), 4)

    @property
    def table_memory(self) -> int:
        """U55 and U65 keep tables in the last 2 KiB of each core's shared memory."""
        return 2048 if self.is_u85 else max(self.shram // self.streams, 2048)

    @property
    def outstanding_transfers(self) -> int:
        return {"u55": 1, "u65": 2, "u85": 4}[self.family]


def unpack(payload: bytes | memoryview) -> tuple[Npu, memoryview]:
    """The NPU that a driver payload asks for, and its command stream."""
    data, at, npu = memoryview(payload), 4, None
    if bytes(data[:4]) == b"COP2":
        raise NotModelled("a payload in the COP2 format")
    if len(data) > MAX_STREAM_BYTES:
        raise NotModelled(f"a command stream above {MAX_STREAM_BYTES:,} bytes")
    while bytes(data[:4]) == b"COP1" and at + 8 <= len(data):
        action, config = struct.unpack_from("<II", data, at)
        tag, end = action & 0xFF, at + 4 + 4 * (action >> 16 | (action & 0xFF00) << 8)
        if tag == 1 and config >> 28 < 3 and 5 <= config & 15 <= 11:
            npu = Npu(
                ("u55", "u65", "u85")[config >> 28], 1 << (config & 15), (config & 0xFF00) * 4
            )
        elif tag == 2 and npu and end <= len(data):
            return npu, data[at + 4 : end]
        elif tag != 5:
            break
        at += 12 if tag == 1 else 4
    raise BadStream("the driver's payload is cut off or damaged")


def instructions(npu: Npu, stream: memoryview) -> Iterator[tuple[str, bool, int]]:
    """Each instruction's name, whether it only sets a register, and its 16 or 48 bits."""
    names, words = _OPCODES[npu.is_u85], iter(stream.cast("I"))
    for word in words:
        opcode, value = word & 0xFFFF, word >> 16
        if opcode not in names:
            raise NotModelled(f"the opcode {opcode:#06x}")
        if opcode & LONG:
            value |= next(words, 0) << 16
        yield names[opcode], 0x100 <= opcode < 0x4100, value
