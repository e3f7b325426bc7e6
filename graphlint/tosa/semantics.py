"""What each of TOSA's integer operators computes, as its specification has it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined
from ..integers import images
from ..integers.primitives import (
    LOWEST,
    Array,
    Values,
    bit_length,
    convolved,
    divided,
    gathered,
    in_bits,
    looked_up,
    matmul,
    padded,
    scattered,
    within,
    wrapped,
)
from ..integers.scaling import reciprocal, scaled, shifted_right
from ..ir.scale import Scale

BITS = {"bool": 8, "int8": 8, "int16": 16, "int32": 32, "int48": 48}
_ROUNDINGS = {1: "natural", 3: "double"}
_BILINEAR = 2


class Types(NamedTuple):
    """The result's shape and type, and the type of the first operand."""

    shape: tuple[int, ...]
    dtype: str
    reads: str


def _code(dtype: str, sign: str = "i") -> str:
    return f"{sign}{BITS[dtype] // 8}"


def _clipped(values: Values, dtype: str, sign: str = "i") -> Values:
    limits = np.iinfo(_code(dtype, sign))
    return np.clip(values, limits.min, limits.max)


def _number(value: Values) -> int:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise Declined("a zero point or a padding is not one constant")
    return int(value.item())


def _less(weight: Values, zero_point: int) -> Values:
    """Stored weights come in their own type."""
    return weight - np.array([zero_point], np.int64) if zero_point else weight


def _framed(image: Values, pad: Sequence[int], fill: int = 0) -> Values:
    """`pad` has the amounts before and after each axis between the batch and the depth."""
    if min(pad) < 0:
        ends = zip(pad[::2], pad[1::2], image.shape[1:])
        image = image[(slice(None), *(slice(max(-a, 0), size + min(b, 0)) for a, b, size in ends))]
    widths = [(max(a, 0), max(b, 0)) for a, b in zip(pad[::2], pad[1::2])]
    return padded(image, widths=[*widths, (0, 0)], fill=fill) if max(pad) > 0 else image


def _conv2d(
    call: Types, x: Values, weight: Values, bias: Values, input_zp: Array, weight_zp: Array,
    pad: Sequence[int], stride: Any, dilation: Any, **_: Any,
) -> Values:  # fmt: skip
    image, weight = _framed(x - _number(input_zp), pad), _less(weight, _number(weight_zp))
    sums = convolved(image, weight, stride=stride, dilation=dilation)
    return in_bits(sums, BITS[call.dtype], "a sum") + bias


def _depthwise(call: Types, x: Values, weight: Values, **args: Any) -> Values:
    height, width, depth, copies = weight.shape
    weight = weight.reshape((height, width, -1, 1)).transpose((2, 0, 1, 3))
    return _conv2d(call, x if 1 in (depth, copies) else np.repeat(x, copies, 3), weight, **args)


def _transposed(
    call: Types, x: Values, weight: Values, input_zp: Array, out_pad: Sequence[int], stride: Any,
    **args: Any,
) -> Values:  # fmt: skip
    image, pad = images.spread(x - _number(input_zp), stride), list[int]()
    for axis, size in enumerate(weight.shape[1:3]):
        pad += [size - 1 + out_pad[2 * axis], size - stride[axis] + out_pad[2 * axis + 1]]
    placing: dict[str, Any] = {"pad": pad, "stride": (1, 1), "dilation": (1, 1)}
    return _conv2d(
        call, image, np.flip(weight, (1, 2)), input_zp=np.zeros(1, int), **placing, **args
    )


def _conv3d(
    call: Types, x: Values, weight: Values, bias: Values, input_zp: Array, weight_zp: Array,
    pad: Sequence[int], stride: Any, dilation: Any, **_: Any,
) -> Values:  # fmt: skip
    volume, weight = _framed(x - _number(input_zp), pad), _less(weight, _number(weight_zp))
    planes = np.arange(call.shape[1]) * stride[0]
    parts = (
        convolved(volume[:, planes + z * dilation[0]], weight[:, z], stride=stride[1:], dilation=dilation[1:])
        for z in range(weight.shape[1])
    )  # fmt: skip
    return in_bits(reduce(operator.add, parts), BITS[call.dtype], "a sum") + bias


def _average(
    call: Types, x: Values, input_zp: Array, output_zp: Array, kernel: Any, stride: Any,
    pad: Sequence[int], **_: Any,
) -> Values:  # fmt: skip
    sums = images.summed(_framed(x - _number(input_zp), pad), kernel=kernel, stride=stride)
    counts = images.summed(
        _framed(np.ones((1, *x.shape[1:3], 1), int), pad), kernel=kernel, stride=stride
    )
    return _clipped(
        scaled(in_bits(sums, 32, "a sum"), reciprocal(counts)) + _number(output_zp), call.dtype
    )


def _rescale(
    call: Types, x: Values, multiplier: Array, shift: Array, input_zp: Array, output_zp: Array,
    scale32: bool, rounding_mode: int, input_unsigned: bool, output_unsigned: bool, **_: Any,
) -> Values:  # fmt: skip
    if rounding_mode not in _ROUNDINGS or {type(multiplier), type(shift)} != {np.ndarray}:
        raise Declined("a rescale has an unspecified rounding, or a scale that is not constant")
    within(multiplier, low=0, high=2**31 - 1, what="a multiplier below zero")
    within(shift, low=2, high=62, what="a shift by less than 2 or more than 62 bits")
    if input_unsigned:
        x, input_zp = (wrapped(value, dtype=_code(call.reads, "u")) for value in (x, input_zp))
    x = x - _number(input_zp)
    for bits in np.unique(shift).tolist() if scale32 else ():
        in_bits(x if (shift == bits).all() else x[..., shift == bits], bits, "a rescale's operand")
    shape = (-1,) if len(shift) > 1 else ()
    scale = Scale(multiplier.reshape(shape), shift.reshape(shape), _ROUNDINGS[rounding_mode])
    x = in_bits(scaled(x, scale), 32) if not scale32 or call.dtype == "int32" else scaled(x, scale)
    if not output_unsigned:
        return x if call.dtype == "int32" else _clipped(x + _number(output_zp), call.dtype)
    x = _clipped(x + _number(wrapped(output_zp, dtype=_code(call.dtype, "u"))), call.dtype, "u")
    return wrapped(x, dtype=_code(call.dtype))


def _clamp(call: Types, x: Values, min_val: bytes, max_val: bytes, **_: Any) -> Values:
    width = BITS[call.dtype] // 8
    low, high = (int.from_bytes(end[:width], "little", signed=True) for end in (min_val, max_val))
    return np.clip(x, low, high)


@lru_cache(64)
def _interpolated(points: bytes) -> bytes:
    """An int16 table has 513 points, and 7 bits of its operand lie between two of them."""
    bases = np.frombuffer(points, np.int64)
    slopes = np.diff(bases).astype(np.int16)
    return bytes((bases[:-1, None] * 128 + slopes[:, None] * np.arange(128)).astype("<i4"))


def _table(call: Types, x: Values, table: Array) -> Values:
    if not isinstance(table, np.ndarray) or table.shape != (256 if call.reads == "int8" else 513,):
        raise Declined("a table is not constant, or has the wrong length")
    if call.reads == "int8":
        return looked_up(x + 2**7, entries=table.tobytes(), dtype="<i8")
    if abs(slopes := np.diff(table)).max() >= 2**15:
        in_bits(
            looked_up(x + 2**15, entries=slopes.repeat(128).tobytes(), dtype="<i8"), 16, "a slope"
        )
    return looked_up(x + 2**15, entries=_interpolated(table.tobytes()), dtype="<i4")


def _cast(call: Types, x: Values) -> Values:
    if call.reads not in BITS:
        raise Declined(f"CAST from {call.reads} is not integer arithmetic")
    if "bool" in (call.dtype, call.reads):
        return (x != 0) * (-1 if call.dtype == "bool" else 1)
    return wrapped(x, dtype=_code(call.dtype)) if BITS[call.dtype] < BITS[call.reads] else x


def _amount(call: Types, bits: Values) -> Values:
    what = f"a shift of an {call.dtype} by more bits than it has, or by less than 0"
    within(bits, low=0, high=BITS[call.dtype] - 1, what=what)
    # As the NPU has it, so that both come to the same fingerprints.
    return within(bits, low=0, high=63, what=what)


def _multiply(call: Types, a: Values, b: Values, shift: Values, wraps: bool = True) -> Values:
    if bits := _number(shift):
        return scaled(a * b, Scale(1, bits))
    return wrapped(a * b, dtype="i4") if wraps else a * b


def _divide(call: Types, a: Values, b: Values) -> Values:
    within(abs(b), low=1, high=2**31, what="a division by zero")
    return divided(a, b)


def _along(
    reduction: Callable[[Values], Values],
) -> Callable[..., Values]:
    """`reduction` gets the axis as the last one."""

    def reduced(call: Types, x: Values, axis: int, **_: Any) -> Values:
        return reduction(np.moveaxis(x, axis, -1)).reshape(call.shape)

    return reduced


def _total(x: Values) -> Values:
    return matmul(x, np.ones((x.shape[-1], 1), np.int8))


def row_index(rows: Values, indices: Values) -> Values:
    return within(indices, low=0, high=rows.shape[1] - 1, what="an index beyond its table")


def _scatter(call: Types, rows: Values, indices: Values, new: Values) -> Values:
    if isinstance(indices, np.ndarray):
        gaps = np.diff(np.sort(indices))
        within(gaps, low=1, high=rows.shape[1], what="a scatter to one row twice")
    return scattered(rows, row_index(rows, indices), new, dtype=_code(call.dtype))


def _resize(call: Types, x: Values, scale: Any, offset: Any, mode: int, **_: Any) -> Values:
    sampling = (scale[0], offset[0], scale[1]), (scale[2], offset[1], scale[3])
    return images.resized(
        x, call.shape[1:3], sampling, "bilinear" if mode == _BILINEAR else "nearest"
    )


def _pad(call: Types, x: Values, padding: Sequence[int], pad_const: Array) -> Values:
    return padded(x, widths=list(zip(padding[::2], padding[1::2])), fill=_number(pad_const))


def _plain(function: Callable[..., Values]) -> Callable[..., Values]:
    return lambda _, *operands, **__: function(*operands)


OPERATORS: dict[str, Callable[..., Values]] = {
    "CONST": lambda _, value: value,
    "IDENTITY": lambda _, x: x,
    "RESHAPE": lambda call, x, **_: x.reshape(call.shape),
    "TRANSPOSE": lambda _, x, perms: x.transpose(perms),
    "SLICE": lambda _, x, start, size: x[tuple(slice(a, a + n) for a, n in zip(start, size))],
    "CONCAT": lambda _, *parts, axis: np.concatenate(parts, axis),
    "PAD": _pad,
    "TILE": lambda _, x, multiples: np.tile(x, multiples),
    "REVERSE": lambda _, x, axis: np.flip(x, axis),
    "GATHER": lambda call, x, at: gathered(x, row_index(x, at), dtype=_code(call.dtype)),
    "SCATTER": _scatter,
    "RESIZE": _resize,
    "CONV2D": _conv2d,
    "CONV3D": _conv3d,
    "DEPTHWISE_CONV2D": _depthwise,
    "TRANSPOSE_CONV2D": _transposed,
    "MATMUL": lambda _, a, b, a_zp, b_zp: matmul(a - _number(a_zp), b - _number(b_zp)),
    "AVG_POOL2D": _average,
    "MAX_POOL2D": lambda _, x, kernel, stride, pad, **__: images.largest(
        _framed(x, pad, LOWEST), kernel=kernel, stride=stride
    ),
    "REDUCE_SUM": _along(_total),
    "REDUCE_MAX": _along(lambda x: np.max(x, -1)),
    "REDUCE_ALL": _along(lambda x: np.max(x, -1)),
    "REDUCE_MIN": _along(lambda x: -np.max(-x, -1)),
    "REDUCE_ANY": _along(lambda x: -np.max(-x, -1)),
    "ARGMAX": _along(lambda x: np.argmax(x, -1)),
    "RESCALE": _rescale,
    "CAST": _cast,
    "CLAMP": _clamp,
    "TABLE": _table,
    "ADD": _plain(operator.add),
    "SUB": _plain(operator.sub),
    "MUL": _multiply,
    "INTDIV": _divide,
    "ABS": _plain(abs),
    "NEGATE": lambda call, x, input_zp, output_zp: (
        -x if call.dtype == "int32" else _clipped(_number(input_zp) + _number(output_zp) - x, call.dtype)
    ),
    "MAXIMUM": _plain(np.maximum),
    "MINIMUM": _plain(np.minimum),
    "CLZ": lambda _, x: 32 - bit_length(wrapped(x, dtype="u4")),
    "ARITHMETIC_RIGHT_SHIFT": lambda call, x, bits, round: shifted_right(
        x, _amount(call, bits), rounding="natural" if round else "floor"
    ),
    "LOGICAL_LEFT_SHIFT": lambda call, x, bits: wrapped(x << _amount(call, bits), dtype=_code(call.dtype)),
    "LOGICAL_RIGHT_SHIFT": lambda call, x, bits: wrapped(
        shifted_right(wrapped(x, dtype=_code(call.dtype, "u")), _amount(call, bits), rounding="floor"),
        dtype=_code(call.dtype),
    ),
    "EQUAL": lambda _, a, b: (a == b) * -1,
    "GREATER": lambda _, a, b: (a > b) * -1,
    "GREATER_EQUAL": lambda _, a, b: (a >= b) * -1,
    "SELECT": lambda _, picks, a, b: a & picks | b & ~picks,
    **{
        f"{kind}_{name}": _plain(function)
        for kind in ("BITWISE", "LOGICAL")
        for name, function in (
            ("AND", operator.and_), ("OR", operator.or_), ("XOR", operator.xor), ("NOT", operator.invert),
        )
    },
}  # fmt: skip
