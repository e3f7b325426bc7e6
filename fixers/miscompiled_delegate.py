"""Search for another way to write the miscompiled operators, which Vela compiles correctly.

Every form gets a turn. Those in this file add work, so no cost fixer offers them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlint.ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer, form
from graphlint.rewrite import build
from graphlint.search.equivalents import working_form
from graphlint.tosa import ops
from graphlint.vela.verdict import judge

_MAX_BATCH = 16
_MAX_DEPTH = 2**15
_ON_IMAGES = (
    "conv2d",
    "depthwise_conv2d",
    "transpose_conv2d",
    "max_pool2d",
    "avg_pool2d",
    "resize",
)


@fixer("miscompiled-delegate", phase=Phase.VALUES)
def fix(
    editor: Editor, faults: Sequence[Fault[tuple[list[Node], list[Node]]]], context: Context
) -> None:
    oracle = context.oracle
    assert oracle

    def is_right(new: Mirror) -> bool:
        return judge(new, oracle).is_right

    first, *others = (fault.plan for fault in faults)
    editor.continue_from(
        working_form(editor.mirror, *first, is_right, oracle, [few for _, few in others])
    )


def _replacing(mirror: Mirror, node: Node, make: Callable[[Editor], Node]) -> Editor:
    editor = Editor(mirror)
    editor.replace(node, build.reshape(editor, make(editor), ops.dims(node)))
    return editor


@form()
def _on_one_image(mirror: Mirror, node: Node) -> Editor | None:
    """The same work on a view with four axes and no batch, which is the NPU's own shape."""
    operands = mirror.operands(node)
    if node.op in TOSA_REDUCTIONS or node.op in ("cat", "reverse"):
        axis = node.args["axis"]
        is_last = axis == len(ops.dims(operands[0])) - 1

        def viewed(value: Node) -> tuple[int, ...]:
            shape = ops.dims(value)
            sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
            return (1, 1, *sizes[:2]) if is_last else (1, *sizes)

        changes = {"axis": 3 if is_last else 2}
    elif node.op in ELEMENTWISE and all(o.shape == node.shape or o.elements == 1 for o in operands):

        def viewed(value: Node) -> tuple[int, ...]:
            *outer, depth = ops.dims(value) or (1,)
            return 1, 1, math.prod(outer), depth

        changes = {}
    else:
        return None
    if viewed(node) == node.shape:
        return None

    def make(editor: Editor) -> Node:
        views = [build.reshape(editor, operand, viewed(operand)) for operand in operands]
        return editor.copy(node, views, viewed(node), **changes)

    return _replacing(mirror, node, make)


@form("reduce_min")
def _mirrored(mirror: Mirror, node: Node) -> Editor | None:
    """A minimum is the maximum of the values turned upside down."""
    if node.dtype != "int8":
        return None

    def make(editor: Editor) -> Node:
        def turned(value: Node) -> Node:
            table = ops.constant(range(127, -129, -1), "int8")
            return ops.operator(editor, "TABLE", [value], ops.dims(value), table=table)

        args = {key: arg for key, arg in node.args.items() if key != "operands"}
        values = [turned(mirror.operand(node))]
        return turned(ops.operator(editor, "REDUCE_MAX", values, ops.dims(node), **args))

    return _replacing(mirror, node, make)


@form("arithmetic_right_shift")
def _rounding_shift(mirror: Mirror, node: Node) -> Editor | None:
    """Rounding down is rounding to nearest, from half a step lower."""
    if node.args["round"] or node.dtype != "int32":
        return None
    value, bits = mirror.operands(node)
    if bits.op != "const":
        return None

    def make(editor: Editor) -> Node:
        half = ops.constant((1 << ops.array(bits.args["value"]).astype(np.int64)) >> 1, "int32")
        operands = [value, ops.const_node(editor, half, node)]
        lower = ops.operator(editor, "SUB", operands, ops.dims(node))
        return editor.copy(node, [lower, bits], round=True)

    return _replacing(mirror, node, make)


@form("cast")
def _wrapped_first(mirror: Mirror, node: Node) -> Editor | None:
    """A narrowing cast drops the high bits. Once they are gone, it may as well saturate."""
    bits = {"int8": 8, "int16": 16}.get(node.dtype or "")
    if not bits or mirror.operand(node).dtype not in ("int16", "int32"):
        return None

    def make(editor: Editor) -> Node:
        def with_scalar(kind: str, value: Node, scalar: int, **args: Any) -> Node:
            other = ops.constant(np.full([1] * len(ops.dims(node)), scalar), "int32")
            operands = [value, ops.const_node(editor, other, node)]
            return ops.operator(editor, kind, operands, ops.dims(node), **args)

        wide = mirror.operand(node)
        wide = wide if wide.dtype == "int32" else ops.convert(editor, wide, "int32")
        high = with_scalar("ARITHMETIC_RIGHT_SHIFT", wide, bits, round=True)
        high = with_scalar("LOGICAL_LEFT_SHIFT", high, bits)
        return editor.copy(node, [ops.operator(editor, "SUB", [wide, high], ops.dims(node))])

    return _replacing(mirror, node, make)


@form(*_ON_IMAGES, "matmul", *ELEMENTWISE)
def _image_by_image(mirror: Mirror, node: Node) -> Editor | None:
    count, *rest = ops.dims(node) or (1,)
    if not rest or not 1 < count <= _MAX_BATCH or node.dtype == "int48":
        return None

    def make(editor: Editor) -> Node:
        def one(value: Node, index: int) -> Node:
            return ops.narrow(editor, value, 0, index, 1) if ops.dims(value)[0] == count else value

        data = [mirror[value.name] for value in node.args["operands"]]
        parameters = mirror.operands(node)[len(data) :]
        images = [[one(value, index) for value in data] + parameters for index in range(count)]
        return ops.concat(editor, [editor.copy(node, image, (1, *rest)) for image in images], 0)

    return _replacing(mirror, node, make)


@form("conv2d")
def _in_shallower_parts(mirror: Mirror, node: Node) -> Editor | None:
    """A convolution is the sum of those over runs of its input channels."""
    if node.dtype != "int32" or len(node.inputs) != 1:
        return None
    weight, bias = ops.array(node.args["weight"]), ops.array(node.args["bias"])
    if (depth := weight.shape[-1]) < 2:
        return None

    def make(editor: Editor) -> Node:
        total = None
        for channels in np.array_split(np.arange(depth), max(2, -(-depth // _MAX_DEPTH))):
            image = ops.narrow(editor, mirror.operand(node), 3, int(channels[0]), len(channels))
            kernel, offset = weight[..., channels], bias * (total is None)
            sums = editor.copy(
                node, [image], weight=ops.constant(kernel), bias=ops.constant(offset)
            )
            total = ops.operator(editor, "ADD", [total, sums], ops.dims(node)) if total else sums
        assert total
        return total

    return _replacing(mirror, node, make)
