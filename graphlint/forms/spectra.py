"""`torch.stft` with no complex numbers: frames, and a linear layer each for the real and imaginary part."""

from __future__ import annotations

import numpy as np

from ..analysis.aliasing import seen_to_change
from ..analysis.state import constants
from ..ir.mirror import Mirror, Node
from ..ir.sizes import static
from ..rewrite import build
from ..rules.support import Values
from ..tosa.ops import Array, dims
from .maps import windows
from .sketch import Sketch

_MOVES = "reshape", "permute", "slice", "select", "narrow", "identity"
_ENDS = "abs", "real", "imag", "view_as_real"
_LONGEST_FRAME = 4096


def spectra(graph: Mirror) -> list[Node]:
    """The transforms of a real signal whose results are only moved, and then made real."""
    return [node for node in graph.nodes if node.op == "stft" and _can_be_real(graph, node)]


def _can_be_real(graph: Mirror, node: Node) -> bool:
    signal, *window = graph.operands(node)
    is_plain = node.target == "aten.stft.default" and node.args["n_fft"] <= _LONGEST_FRAME
    if not is_plain or signal.name in constants(graph) or not static(signal.shape):
        return False
    if any(o.dtype != "float32" for o in (signal, *window)) or not constants(graph).issuperset(
        node.inputs[1:]
    ):
        return False
    carried = _complex_values(graph, node)
    readers = [user for value in carried for user in graph.users(value)]
    return (
        all(user in carried or user.op in _ENDS for user in readers)
        and seen_to_change(graph).isdisjoint(value.name for value in (*carried, *readers))
        and not any(value.name in graph.returned for value in carried)
    )


def _complex_values(graph: Mirror, transform: Node) -> list[Node]:
    found = [] if transform.is_float else [transform]
    for node in found:
        found += [user for user in graph.users(node) if user.op in _MOVES and len(user.inputs) == 1]
    return found


def as_real_layers(graph: Mirror, values: Values) -> Mirror:
    # Only the graph as it was read can give its constants' values.
    for name, matrix in {n.name: _matrix(graph, n, values) for n in spectra(graph)}.items():
        s = Sketch(graph, node := graph[name], values)
        bins, length = matrix.shape
        hop = node.args.get("hop_length") or length // 4
        frames = windows(s, len(dims(s.x)) - 1, length, hop)
        shape, axes = (*dims(frames)[:-1], bins), range(len(dims(frames)))
        layers = (
            s.call("linear.default", shape, input=frames, weight=s.stored(part))
            for part in (matrix.real, matrix.imag)
        )
        parts = {
            name: [build.permute(s.editor, own, (*axes[:-2], *axes[:-3:-1])) for own in layers]
        }
        if node.is_float:
            s.editor.replace(node, _made_real(s, node, "view_as_real", parts[name]))
        for value in _complex_values(graph, node):
            for user in graph.users(value):
                if user.op in _ENDS:
                    s.editor.replace(user, _made_real(s, user, user.op, parts[value.name]))
                    continue
                moved = ({**user.args, "self": part} for part in parts[value.name])
                parts[user.name] = [build.call(s.editor, user.target, a, user.shape, user, "float32") for a in moved]  # fmt: skip
        graph = s.editor.finish()
    return graph


def _matrix(graph: Mirror, node: Node, values: Values) -> Array:
    """By frequency and sample, with the window in the middle of the frame."""
    length, bins = node.args["n_fft"], dims(node)[-3 if node.is_float else -2]
    own = node.args.get("win_length") or length
    window = values.constant(graph, graph[node.inputs[1]]) if node.inputs[1:] else np.ones(own)
    window = np.pad(window, ((length - own) // 2, (length - own + 1) // 2))
    gain = length**-0.5 if node.args.get("normalized") else 1
    return np.fft.fft(np.diag(window.astype(float)), axis=0)[:bins] * gain


def _made_real(s: Sketch, end: Node, op: str, parts: list[Node]) -> Node:
    graph, shape = s.editor.mirror, dims(parts[0])

    def call(name: str, **args: object) -> Node:
        return build.call(s.editor, f"aten.{name}", args, shape, end, "float32")

    if op in ("real", "imag"):
        return build.identity(s.editor, parts[op == "imag"], end)
    if op == "view_as_real":
        args = {"tensors": parts, "dim": -1}
        return build.call(s.editor, "aten.stack.default", args, end.shape, end, "float32")
    real, imaginary = (call("mul.Tensor", self=part, other=part) for part in parts)
    power = call("add.Tensor", self=real, other=imaginary)
    for user in graph.users(end):
        if user.op == "square" or (user.op == "pow" and user.args.get("exponent") == 2):
            s.editor.replace(user, power)
    return call("sqrt.default", self=power)
