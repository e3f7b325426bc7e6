"""The search for another form of a few operators, where Vela fails on the one that it was given."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from ..rewrite import build
from ..rewrite.editor import Editor
from ..tosa import ops
from ..tosa.windows import part
from ..vela.oracle import Oracle
from .descent import Form

MAX_TRIES = 250
#: The search goes on after its first success, for a cheaper one, until it has this many.
ENOUGH = 3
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

#: Forms, each after the name of the node that it is for.
Recipe = Sequence[tuple[str, Form]]


def working_form(
    mirror: Mirror, prefix: Sequence[Node], culprits: Sequence[Node], forms: Iterable[Form],
    works: Callable[[Mirror, Mirror], bool], oracle: Oracle,
) -> Mirror:  # fmt: skip
    """The graph with its culprits in a form that `works` in place of the old one.

    Each recipe is tried on the culprits alone, which is quick, and then on the whole prefix.
    """
    few, many = part(mirror, culprits), part(mirror, prefix)
    found: list[tuple[int, Recipe]] = []
    tried = 0
    for recipe, trial in islice(_trials(few, [*forms, *GENERAL_FORMS]), MAX_TRIES):
        tried += 1
        if found and (len(found) >= ENOUGH or len(recipe) > len(found[0][1])):
            break
        whole = _rewritten(many, recipe) if works(trial, few) else None
        if whole and works(whole, many) and _rewritten(mirror, recipe):
            found.append((oracle.price(whole).estimate.cycles, recipe))
    if not found:
        raise Declined(f"Vela fails on {tried} equivalent forms too")
    result = _rewritten(mirror, min(found, key=lambda entry: entry[0])[1])
    assert result
    return result


def _trials(few: Mirror, forms: Sequence[Form]) -> Iterator[tuple[Recipe, Mirror]]:
    """One change, then a copy after every value, then two changes."""
    values = [node.name for node in reversed(few.nodes) if node.op != "const"]
    fences: list[list[tuple[str, Form]]] = [
        [(name, partial(_fenced, copy)) for name in values] for copy in _COPIES
    ]
    others = [(name, form) for name in values for form in forms if few[name].inputs]
    steps = [step for step in (*fences[0], *others, *fences[1]) if _rewritten(few, [step])]
    everywhere = [[step for step in row if step in steps] for row in fences]
    recipes: list[Iterable[Recipe]] = [
        ([step] for step in steps),
        everywhere,
        ([*everywhere[0], step] for step in steps if step in others),
        (sorted(pair, key=others.__contains__) for pair in combinations(steps, 2)),
    ]
    for recipe in (recipe for tier in recipes for recipe in tier):
        if recipe and (trial := _rewritten(few, recipe)):
            yield recipe, trial


def _rewritten(mirror: Mirror, recipe: Recipe) -> Mirror | None:
    try:
        for name, form in recipe:
            if name not in mirror.by_name or not (editor := form(mirror, mirror[name])):
                return None
            mirror = editor.finish()
    except Declined:
        return None
    return mirror


def _fenced(copy: Callable[[Editor, Node], Node], mirror: Mirror, node: Node) -> Editor:
    """Vela fuses nothing across a copy that it cannot remove."""
    if node.dtype not in ("int8", "int16", "int32", "bool"):
        raise Declined("no copy of this type is known")
    editor = Editor(mirror)
    twin = copy(editor, node)
    for reader in mirror.users(node):
        editor.reroute(reader, node, twin)
    for slot in (slot for slot, _, returned in mirror.slots if returned is node):
        editor.set_output(slot, twin)
    return editor


def _pooled(editor: Editor, value: Node) -> Node:
    """A copy through a convolution or a pool, neither of which takes over a neighbour's work."""
    *outer, depth = shape = ops.dims(value) or (1,)
    is_image = len(shape) == 4 and shape[0] == 1
    image = value if is_image else build.reshape(editor, value, (1, 1, math.prod(outer), depth))
    if value.dtype == "int8":
        ones = np.ones((1, 1, depth, 1), np.int8)
        same = ops.convert(editor, ops.convolve(editor, image, ones, depthwise=True), "int8")
    elif value.dtype == "int16":
        same = ops.operator(
            editor, "MAX_POOL2D", [image], ops.dims(image), kernel=(1, 1), stride=(1, 1),
            pad=(0, 0, 0, 0), nan_mode=ops.PROPAGATE_NAN,
        )  # fmt: skip
    else:
        raise Declined("only narrow integers are pooled")
    return build.reshape(editor, same, ops.dims(value))


def _replacing(mirror: Mirror, node: Node, make: Callable[[Editor], Node]) -> Editor:
    editor = Editor(mirror)
    editor.replace(node, build.reshape(editor, make(editor), ops.dims(node)))
    return editor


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


def _mirrored(mirror: Mirror, node: Node) -> Editor | None:
    """A minimum is the maximum of the values turned upside down."""
    if node.op != "reduce_min" or node.dtype != "int8":
        return None

    def make(editor: Editor) -> Node:
        def turned(value: Node) -> Node:
            table = ops.constant(range(127, -129, -1), "int8")
            return ops.operator(editor, "TABLE", [value], ops.dims(value), table=table)

        args = {key: arg for key, arg in node.args.items() if key != "operands"}
        values = [turned(mirror.operand(node))]
        return turned(ops.operator(editor, "REDUCE_MAX", values, ops.dims(node), **args))

    return _replacing(mirror, node, make)


def _rounding_shift(mirror: Mirror, node: Node) -> Editor | None:
    """Rounding down is rounding to nearest, from half a step lower."""
    if node.op != "arithmetic_right_shift" or node.args["round"] or node.dtype != "int32":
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


def _wrapped_first(mirror: Mirror, node: Node) -> Editor | None:
    """A narrowing cast drops the high bits. Once they are gone, it may as well saturate."""
    bits = {"int8": 8, "int16": 16}.get(node.dtype or "")
    if node.op != "cast" or not bits or mirror.operand(node).dtype not in ("int16", "int32"):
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


def _image_by_image(mirror: Mirror, node: Node) -> Editor | None:
    count, *rest = ops.dims(node) or (1,)
    works_by_batch = node.op in (*_ON_IMAGES, "matmul") or node.op in ELEMENTWISE
    if not works_by_batch or not rest or not 1 < count <= _MAX_BATCH or node.dtype == "int48":
        return None

    def make(editor: Editor) -> Node:
        def one(value: Node, index: int) -> Node:
            return ops.narrow(editor, value, 0, index, 1) if ops.dims(value)[0] == count else value

        data = [mirror[value.name] for value in node.args["operands"]]
        parameters = mirror.operands(node)[len(data) :]
        images = [[one(value, index) for value in data] + parameters for index in range(count)]
        return ops.concat(editor, [editor.copy(node, image, (1, *rest)) for image in images], 0)

    return _replacing(mirror, node, make)


def _in_shallower_parts(mirror: Mirror, node: Node) -> Editor | None:
    """A convolution is the sum of those over runs of its input channels."""
    if node.op != "conv2d" or node.dtype != "int32" or len(node.inputs) != 1:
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


_COPIES = ops.solid_copy, _pooled
GENERAL_FORMS: list[Form] = [
    _on_one_image,
    _mirrored,
    _rounding_shift,
    _wrapped_first,
    _image_by_image,
    _in_shallower_parts,
]
