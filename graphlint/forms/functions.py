"""Functions out of operators that the quantizer knows. Their inner tensors need calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..analysis.state import constants
from ..errors import Declined
from ..ir.mirror import Mirror, Node, Ref
from ..tosa.ops import dims
from .sketch import Sketch


def _unary(s: Sketch, name: str, x: Node, **args: Any) -> Node:
    return s.call(f"{name}.default", dims(x), self=x, **args)


def _binary(s: Sketch, name: str, a: Node, b: Node | float) -> Node:
    shape = np.broadcast_shapes(dims(a), dims(b) if isinstance(b, Node) else ())
    return s.call(f"{name}.Tensor", shape, self=a, other=b)


def _reduced(s: Sketch, name: str, x: Node, axes: Sequence[int]) -> Node:
    shape = [1 if axis in axes else size for axis, size in enumerate(dims(x))]
    return s.call(name, shape, self=x, dim=tuple(axes), keepdim=True)


def _axes(s: Sketch) -> list[int]:
    rank = len(dims(s.x))
    return [int(axis) % rank for axis in np.ravel(s.argument("dim", range(rank)))]


def _operand(s: Sketch, key: str) -> Node | None:
    value = s.argument(key)
    return s.editor.mirror[value.name] if isinstance(value, Ref) else None


def instance_norm(s: Sketch) -> Node:
    if not s.argument("use_input_stats"):
        raise Declined("it uses running statistics")
    affine = {key: _operand(s, key) for key in ("weight", "bias")}
    return s.call(
        "group_norm.default",
        dims(s.x),
        input=s.x,
        num_groups=dims(s.x)[1],
        **affine,
        eps=s.argument("eps"),
    )


def rms_norm(s: Sketch) -> Node:
    rank = len(dims(s.x))
    axes = range(rank - len(s.argument("normalized_shape")), rank)
    power = _reduced(s, "mean.dim", _binary(s, "mul", s.x, s.x), axes)
    scaled = _binary(
        s, "mul", s.x, _unary(s, "rsqrt", _binary(s, "add", power, s.argument("eps", 2.0**-23)))
    )
    return _binary(s, "mul", scaled, weight) if (weight := _operand(s, "weight")) else scaled


def mish(s: Sketch) -> Node:
    """`tanh(softplus(x))` is `2 / (1 + sigmoid(-x)**2) - 1`, in which every value stays small."""
    gate = _unary(s, "sigmoid", _unary(s, "neg", s.x))
    half = _unary(s, "reciprocal", _binary(s, "add", _binary(s, "mul", gate, gate), 1.0))
    return _binary(s, "mul", s.x, _binary(s, "add", _binary(s, "add", half, half), -1.0))


def recurrent_cell(s: Sketch) -> Node:
    """`gru_cell`, `rnn_tanh_cell` and `rnn_relu_cell`. Each gate has a layer, and so a scale, of its own."""
    graph, (x, hidden) = s.editor.mirror, s.editor.mirror.operands(s.node)[:2]
    size = dims(hidden)[-1]

    def layer(source: Node, side: str, gate: int) -> Node:
        given = {"weight": _operand(s, f"w_{side}"), "bias": _operand(s, f"b_{side}")}
        rows = slice(gate * size, (gate + 1) * size)
        own = {k: v and s.stored(s.support.constant(graph, v)[rows]) for k, v in given.items()}
        return s.call("linear.default", dims(hidden), input=source, **own)

    def both(gate: int) -> Node:
        return _binary(s, "add", layer(x, "ih", gate), layer(hidden, "hh", gate))

    if s.node.op != "gru_cell":
        return _unary(s, s.node.op.split("_")[1], both(0))
    reset, update = (_unary(s, "sigmoid", both(gate)) for gate in (0, 1))
    recalled = _binary(s, "mul", reset, layer(hidden, "hh", 2))
    new = _unary(s, "tanh", _binary(s, "add", layer(x, "ih", 2), recalled))
    return _binary(s, "add", new, _binary(s, "mul", update, _binary(s, "sub", hidden, new)))


def mean_of_image(s: Sketch) -> Node:
    """An adaptive average pool to one pixel."""
    if dims(s.result)[-2:] != (1, 1):
        raise Declined("it has several windows")
    return _reduced(s, "mean.dim", s.x, range(len(dims(s.x)))[-2:])


def spread(s: Sketch) -> Node:
    """`std` and `var`."""
    axes = _axes(s)
    count = math.prod(dims(s.x)[axis] for axis in axes)
    centred = _binary(s, "sub", s.x, _reduced(s, "mean.dim", s.x, axes))
    total = _reduced(s, "sum.dim_IntList", _binary(s, "mul", centred, centred), axes)
    degrees = count - s.argument("correction", s.argument("unbiased", 1))
    if degrees <= 0:
        raise Declined("it has no degrees of freedom")
    variance = _binary(s, "mul", total, 1 / degrees)
    return _unary(s, "sqrt", variance) if s.node.op == "std" else variance


def norm(s: Sketch) -> Node:
    order = s.argument("ord", s.argument("p", 2))
    if order == 2:
        return _unary(
            s, "sqrt", _reduced(s, "sum.dim_IntList", _binary(s, "mul", s.x, s.x), _axes(s))
        )
    if order not in (1, math.inf):
        raise Declined(f"it is a norm of order {order}")
    return _reduced(
        s, "sum.dim_IntList" if order == 1 else "amax.default", _unary(s, "abs", s.x), _axes(s)
    )


def added_product(s: Sketch) -> Node:
    """`addcmul` and `addcdiv`."""
    base, a, b = (s.editor.mirror[s.argument(key).name] for key in ("self", "tensor1", "tensor2"))
    term = _binary(s, s.node.op.removeprefix("addc"), a, b)
    factor = s.argument("value", 1)
    return _binary(s, "add", term if factor == 1 else _binary(s, "mul", term, factor), base)


def addmm(s: Sketch) -> Node:
    graph = s.editor.mirror
    bias, x, matrix = (graph[s.argument(key).name] for key in ("self", "mat1", "mat2"))
    if len(dims(bias)) > 1 and dims(bias)[0] > 1:
        raise Declined("its bias differs from row to row")
    weight = s.support.constant(graph, matrix).T * s.argument("alpha", 1)
    offset = np.ravel(s.support.constant(graph, bias)) * s.argument("beta", 1)
    parameters = {
        "weight": s.stored(weight),
        "bias": s.stored(np.broadcast_to(offset, len(weight))),
    }
    return s.call("linear.default", dims(s.result), input=x, **parameters)


def clamp(s: Sketch) -> Node:
    if len(s.node.inputs) > 1:
        raise Declined("its bounds are tensors")
    return _unary(s, "clamp", s.x, min=s.argument("min"), max=s.argument("max"))


def expand(s: Sketch) -> Node:
    return s.call("expand.default", dims(s.result), self=s.x, size=dims(s.result))


def blended(s: Sketch) -> Node:
    """A choice by a constant mask is a sum of products with zeros and ones."""
    keys = (
        ("mask", "value", "self")
        if s.node.op == "masked_fill"
        else ("condition", *list(s.node.args)[1:])
    )
    mask = _operand(s, keys[0])
    if mask is None or mask.name not in constants(s.editor.mirror):
        raise Declined("its mask is not a constant")
    chosen = s.support.constant(s.editor.mirror, mask)
    chosen = chosen.reshape((1,) * (len(dims(s.result)) - chosen.ndim) + chosen.shape)
    terms = [
        _binary(s, "mul", tensor, s.stored(where)) if (tensor := _operand(s, key)) else s.stored(np.where(where, s.argument(key), 0))
        for key, where in zip(keys[1:], (chosen, ~chosen))
    ]  # fmt: skip
    return _binary(s, "add", *sorted(terms, key=lambda term: term.op == "const"))


def slope_operators(graph: Mirror, node: Node) -> list[Node]:
    """The comparison and the product of `where(x > 0, x, slope * x)`, if `node` is that."""
    if node.op != "where" or len(node.inputs) != 3:
        return []
    test, *choices = graph.operands(node)
    x, product = choices if test.op in ("gt", "ge") else choices[::-1]
    is_sign = (
        test.op in ("gt", "ge", "lt", "le") and test.inputs == (x.name,) and test.args["other"] == 0
    )
    return (
        [test, product] if is_sign and product.op == "mul" and product.inputs == (x.name,) else []
    )


def leaky_relu(s: Sketch) -> Node:
    if not (parts := slope_operators(s.editor.mirror, s.node)):
        raise Declined("it is no leaky ReLU")
    x = s.editor.mirror.operand(parts[0])
    return _unary(s, "leaky_relu", x, negative_slope=parts[1].args["other"])
