"""Builders for TOSA operators, and their constants as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import Declined
from ..ir.mirror import Constant, Mirror, Node
from ..ir.sizes import static
from ..rewrite import build
from ..rewrite.editor import Editor

Array: TypeAlias = "np.ndarray[Any, Any]"
PROPAGATE_NAN = 1
SINGLE_ROUND = 1
ACCUMULATE_INT32 = 5
NUMPY_TYPES = ("bool", "int8", "int16", "int32", "int64", "float16", "float32")


def dims(node: Node) -> tuple[int, ...]:
    shape = static(node.shape)
    if shape is None:
        raise Declined(f"{node.name} has no static shape")
    return shape


def array(value: Any) -> Array:
    if not isinstance(value, Constant) or value.dtype not in NUMPY_TYPES:
        raise Declined("an operand is not a constant of a plain type")
    return np.frombuffer(value.data, value.dtype).reshape(value.shape)


def constant(values: Any, dtype: str | None = None) -> Constant:
    packed = np.asarray(values, dtype)
    return Constant(packed.dtype.name, packed.shape, packed.tobytes())


def tiled(value: Constant, copies: int, length: int | None = None) -> Constant:
    """A vector several times over. With `length`, a single number stands for that many."""
    values = array(value)
    return constant(np.tile(np.broadcast_to(values, length or values.shape), copies))


def const_node(editor: Editor, value: Constant, like: Node) -> Node:
    node = editor.add("const", "tosa.CONST", {"value": value}, value.shape, like, value.dtype)
    return editor.update(node, read=lambda: value.data)


def operator(
    editor: Editor, kind: str, operands: Sequence[Node], shape: Sequence[int],
    dtype: str | None = None, **args: Any,
) -> Node:  # fmt: skip
    like = next((node for node in operands if node.source), operands[0])
    named = {"operands": list(operands), **args}
    return build.call(editor, f"tosa.{kind}", named, tuple(shape), like, dtype or operands[0].dtype)


def with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def narrow(editor: Editor, value: Node, axis: int, start: int, length: int) -> Node:
    shape = dims(value)
    if length == shape[axis]:
        return value
    size = with_size(shape, axis, length)
    starts = with_size([0] * len(shape), axis, start)
    return operator(editor, "SLICE", [value], size, start=starts, size=size)


def concat(editor: Editor, values: Sequence[Node], axis: int) -> Node:
    if len(values) == 1:
        return values[0]
    shape = with_size(dims(values[0]), axis, sum(dims(value)[axis] for value in values))
    return operator(editor, "CONCAT", values, shape, axis=axis)


def pad(editor: Editor, value: Node, padding: Sequence[int], fill: Constant) -> Node:
    """`padding` holds the amounts before and after each axis."""
    if not any(padding):
        return value
    shape = [size + padding[2 * i] + padding[2 * i + 1] for i, size in enumerate(dims(value))]
    return operator(editor, "PAD", [value], shape, padding=tuple(padding), pad_const=fill)


def convolve(
    editor: Editor, value: Node, weight: Array, depthwise: bool = False, **args: Any
) -> Node:
    """An int8 convolution with no padding, and by default no stride, bias or zero points."""
    zero = constant([0], "int8")
    kernel, depth = (
        (weight.shape[:2], weight.shape[2]) if depthwise else (weight.shape[1:3], len(weight))
    )
    args = {
        "weight": constant(weight), "bias": constant([0] * depth, "int32"), "input_zp": zero,
        "weight_zp": zero, "pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1),
        "local_bound": False, "acc_type": ACCUMULATE_INT32, **args,
    }  # fmt: skip
    batch, *extent, _ = dims(value)
    extent = [(n - k) // s + 1 for n, k, s in zip(extent, kernel, args["stride"])]
    kind = "DEPTHWISE_CONV2D" if depthwise else "CONV2D"
    return operator(editor, kind, [value], (batch, *extent, depth), "int32", **args)


def picked_by(editor: Editor, value: Node, one_hot: Array) -> Node:
    """A move of int8 values, as a convolution whose kernel holds a single one for each channel."""
    product = convolve(editor, value, one_hot)
    editor.mark(product, only_moves=True)
    return convert(editor, product, "int8")


def convert(editor: Editor, value: Node, dtype: str, input_zp: int = 0, shift: int = 0) -> Node:
    """A rescale by exactly `2**shift`."""
    return operator(
        editor, "RESCALE", [value], dims(value), dtype,
        multiplier=constant([1 << 30], "int32"), shift=constant([30 - shift], "int8"),
        input_zp=constant([input_zp], value.dtype), output_zp=constant([0], dtype),
        scale32=True, rounding_mode=SINGLE_ROUND, per_channel=False,
        input_unsigned=False, output_unsigned=False,
    )  # fmt: skip


def widening_shift(mirror: Mirror, node: Node) -> int | None:
    """If a rescale takes int8 to int32 and multiplies by exactly 2**n, that n."""
    if node.op != "rescale" or len(node.inputs) != 1 or node.args["input_unsigned"]:
        return None
    if (mirror.operand(node).dtype, node.dtype) != ("int8", "int32") or node.args["per_channel"]:
        return None
    multiplier, shift = (int(array(node.args[key]).item()) for key in ("multiplier", "shift"))
    power = multiplier.bit_length() - 1 - shift
    return power if multiplier.bit_count() == 1 and power >= 0 else None


def solid_copy(editor: Editor, value: Node) -> Node:
    """A copy that Vela does not optimize away, as it would an identity."""
    if value.dtype == "int8":
        return operator(
            editor, "TABLE", [value], dims(value), table=constant(range(-128, 128), "int8")
        )
    if value.dtype == "bool":
        return operator(editor, "LOGICAL_OR", [value, value], dims(value))
    wide = value if value.dtype == "int32" else convert(editor, value, "int32")
    same = operator(editor, "MAXIMUM", [wide, wide], dims(value), nan_mode=PROPAGATE_NAN)
    return same if wide is value else convert(editor, same, value.dtype or "")
