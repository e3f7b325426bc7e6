"""Which form of an operator to use: Arm's backend says which it takes, and Vela which is cheapest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..analysis.aliasing import seen_to_change
from ..analysis.quantization import grid_of
from ..analysis.state import constants
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.sizes import static
from ..rewrite.editor import Editor
from ..rules.support import Support, Values
from ..target import LARGEST_NATIVE_STRIDE
from . import functions, maps, strides
from .sketch import Sketch, grids_around, result_of


class Form(NamedTuple):
    """`kind` says what happens to the rounding.

    A `move` keeps its operand's grid, `weights` round once as the operator does, a `mean` and
    `matrices` round anew, and a `function` has tensors of its own.
    """

    write: Callable[[Sketch], Node]
    kind: str
    description: str


_THINNED = Form(
    strides.conv_then_thinned, "weights", "took a small stride, and dropped the results in between"
)
_FOLDED = Form(strides.conv_folded, "weights", "folded the stride into the channels")
_SLICES = Form(maps.as_slices, "move", "took the elements with slices and `cat`")
_PICKING = Form(
    maps.as_picking_matrices, "move", "took the elements with a matrix of zeros and ones"
)
MATRICES = Form(maps.as_matrices, "matrices", "made it one constant `F.linear` for each axis")
_MAX_POOL = Form(strides.pool_then_thinned, "move", "made it a 2-D pool with a small stride")
_WINDOWS = Form(strides.adaptive_max_by_windows, "move", "took `amax` of each window")
_BLENDED = Form(functions.blended, "function", "multiplied by the mask, and added the rest")
_TABLE: dict[str, list[Form]] = {
    "conv1d conv2d": [_FOLDED, _THINNED],
    "conv3d": [Form(strides.conv3d_by_slices, "weights", "made its slices the channels of a 2-D convolution")],
    "conv_transpose1d conv_transpose2d": [
        Form(strides.transposed_by_phases, "weights", "made it a plain convolution whose channels are interleaved")
    ],
    "max_pool1d max_pool2d": [_MAX_POOL],
    "adaptive_max_pool1d adaptive_max_pool2d": [_MAX_POOL, _WINDOWS],
    "avg_pool1d avg_pool2d adaptive_avg_pool1d": [_MAX_POOL._replace(kind="mean"), MATRICES],
    "avg_pool3d adaptive_avg_pool3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d "
    "upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa": [MATRICES],
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
    "_upsample_nearest_exact2d index index_select flip roll": [_SLICES, _PICKING],
    "im2col": [Form(maps.patches_as_slices, "move", _SLICES.description)],
    "unfold": [Form(maps.windows_as_slices, "move", _SLICES.description)],
    "instance_norm": [Form(functions.instance_norm, "function", "made it `group_norm` with a group for each channel")],
    "rms_norm": [Form(functions.rms_norm, "function", "wrote it out with `mean` and `rsqrt`")],
    "rot90": [Form(maps.quarter_turns, "move", "made it slices, `cat` and a transpose")],
    "gru_cell rnn_tanh_cell rnn_relu_cell": [Form(functions.recurrent_cell, "function", "wrote it out with `F.linear`")],
    "mish mish_": [Form(functions.mish, "function", "wrote it out with `sigmoid` and `reciprocal`")],
    "std var": [Form(functions.spread, "function", "wrote it out with `mean` and `sum`")],
    "linalg_vector_norm norm": [Form(functions.norm, "function", "wrote it out with `sum`")],
    "addcmul addcdiv": [Form(functions.added_product, "function", "wrote it out with `add`")],
    "addmm": [Form(functions.addmm, "function", "made it `F.linear`")],
    "clamp_min clamp_max clip": [Form(functions.clamp, "function", "made it `clamp`")],
    "expand_as": [Form(functions.expand, "function", "made it `expand`")],
    "masked_fill": [_BLENDED],
    "where": [Form(functions.leaky_relu, "function", "made it `leaky_relu`"), _BLENDED],
}  # fmt: skip
FORMS = {op: forms for ops, forms in _TABLE.items() for op in ops.split()}


def rewritten(graph: Mirror, node: Node, form: Form, support: Values) -> Editor:
    sketch = Sketch(graph, node, support)
    return sketch.finish(form.write(sketch))


def candidates(graph: Mirror) -> Iterator[Node]:
    """The operators that have another form. Ordinary convolutions and pools are not worth asking about."""
    for node in graph.nodes:
        result = result_of(graph, node) if node.op in FORMS else None
        if (
            not result
            or not result.is_float
            or node.name in constants(graph)
            or _changes_meanwhile(graph, node, result)
        ):
            continue
        if any(static(value.shape) is None for value in (result, *graph.operands(node))):
            continue
        steps = node.args.get("stride") or node.args.get("kernel_size") or (1,)
        is_plain = node.op in ("conv1d", "conv2d", "max_pool2d", "avg_pool2d")
        if not is_plain or max(steps) > LARGEST_NATIVE_STRIDE:
            yield node


def _changes_meanwhile(graph: Mirror, node: Node, result: Node) -> bool:
    """A cell reads its state before that is written, and so does its form, which has no views."""
    operands = () if node.op.endswith("_cell") else node.inputs
    return not seen_to_change(graph).isdisjoint((node.name, result.name, *operands))


def keeps_bits(graph: Mirror, node: Node, form: Form) -> bool:
    before, after = grids_around(graph, node)
    if not before or not after or not (before.is_full or _is_an_input(graph, graph.operand(node))):
        return False
    if form.kind == "move":
        return before == after or not before.has_ties_on(after)
    is_quantized = all(operand.op == "dequantize" for operand in graph.operands(node))
    return is_quantized and (form.kind == "weights" or (form.kind == "mean" and before == after))


def _is_an_input(graph: Mirror, value: Node) -> bool:
    """The CPU quantizes it, so it never has the one value that a symmetric range leaves out."""
    if value.op != "dequantize" or (integers := graph.operand(value)).op != "quantize":
        return False
    return graph.operand(integers) in graph.user_inputs and grid_of(integers) == grid_of(value)


def best_form(
    graph: Mirror, node: Node, support: Support, allowed: Callable[[Form], bool]
) -> Form | None:
    """None if the NPU takes the operator as it is, or takes none of its allowed forms."""
    forms = [
        form for form in FORMS[node.op] if allowed(form) and _applies(graph, node, form, support)
    ]
    if not forms:
        return None
    small = support.alone(graph, [*functions.slope_operators(graph, node), node])
    if node.marks.arm is not False and not support.trial(small, priced=False).on_cpu:
        return None
    prices = {}
    for form in forms:
        if _applies(small, small[node.name], form, support):
            trial = support.trial(
                rewritten(small, small[node.name], form, support).finish(), len(forms) > 1
            )
            if not trial.on_cpu:
                prices[form] = trial.cycles or math.inf
    return min(prices, key=prices.__getitem__, default=None)


def _applies(graph: Mirror, node: Node, form: Form, support: Support) -> bool:
    try:
        return bool(rewritten(graph, node, form, support))
    except Declined:
        return False
