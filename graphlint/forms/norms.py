"""A batch norm with fixed statistics is a gain and an offset for each channel."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rules.support import Values
from ..tosa.ops import Array
from .sketch import Sketch

_LAYERS = "linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"


def gain_and_offset(graph: Mirror, norm: Node, values: Values) -> tuple[Array, Array]:
    read = partial(_read, graph, values, norm)
    gain = read("weight", 1) / np.sqrt(read("running_var") + norm.args["eps"])
    return gain, read("bias") - read("running_mean") * gain


def without_norm(graph: Mirror, norm: Node, values: Values) -> Mirror:
    """Fold a norm into the layer before it. If others read that layer too, the norm stays a layer of its own."""
    if norm.op != "batch_norm" or norm.args["training"] or graph.operand(norm).op not in _LAYERS:
        return graph
    layer, rank = graph.operand(norm), len(norm.shape or ())
    if layer.op == "linear" and rank != 2:
        return graph
    read, (gain, offset) = partial(_read, graph, values), gain_and_offset(graph, norm, values)
    sketch = Sketch(graph, norm, values)
    if graph.users(layer) == [norm] and layer.name not in graph.returned:
        weight, bias = (
            _scaled(layer, read(layer, "weight"), gain),
            read(layer, "bias") * gain + offset,
        )
        target, args = layer.target, dict(layer.args)
    elif rank == 2:
        target, args, weight, bias = "aten.linear.default", {"input": layer}, np.diag(gain), offset
    else:
        target, args = (
            f"aten.conv{rank - 2}d.default",
            {"input": layer, "weight": None, "bias": None},
        )
        ones = (1,) * (rank - 2)
        args |= {"stride": ones, "padding": (0,) * len(ones), "dilation": ones, "groups": len(gain)}
        weight, bias = gain.reshape(-1, 1, *ones), offset
    dtype, editor = norm.dtype or "float32", sketch.editor
    args |= {"weight": sketch.stored(weight, dtype), "bias": sketch.stored(bias, dtype)}
    editor.replace(norm, build.call(editor, target, args, norm.shape, layer))
    return editor.finish()


def _scaled(layer: Node, weight: Array, gain: Array) -> Array:
    """A transposed convolution's weight has the axes: input channel, output channel in its group."""
    groups = layer.args.get("groups", 1) if "transpose" in layer.op else len(gain)
    blocks = weight.reshape(groups, len(weight) // groups, len(gain) // groups, -1)
    return (blocks * gain.reshape(groups, 1, -1, 1)).reshape(weight.shape)


def _read(graph: Mirror, values: Values, node: Node, key: str, default: float = 0) -> Array:
    given = node.args.get(key)
    return np.asarray(values.constant(graph, graph[given.name]) if given else default, float)
