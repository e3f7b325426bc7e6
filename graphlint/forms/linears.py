"""A product with a constant matrix is a linear layer, whose weights get a scale for each channel."""

from __future__ import annotations

from ..analysis.aliasing import is_steady, volatile
from ..analysis.state import constants
from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rules.support import Values
from ..tosa.ops import Array
from .sketch import Sketch


def constant_products(graph: Mirror) -> list[Node]:
    return [node for node in graph.nodes if _matrix_of(graph, node)]


def _matrix_of(graph: Mirror, node: Node) -> Node | None:
    """The one constant of the two factors."""
    is_plain = node.op == "addmm" and node.args.get("alpha", 1) == node.args.get("beta", 1) == 1
    if not (is_plain or node.op in ("matmul", "mm")) or node.dtype != "float32":
        return None
    *added, left, right = graph.operands(node)
    matrix, x = (right, left) if _is_stored(graph, right) else (left, right)
    if not _is_stored(graph, matrix) or x.name in constants(graph) or x.op == "dequantize":
        return None
    if added and (matrix is left or not _is_bias(graph, added[0], node)):
        return None
    return matrix if len(matrix.shape or ()) == 2 <= len(x.shape or ()) else None


def _is_stored(graph: Mirror, node: Node) -> bool:
    """Also what is computed from stored tensors, unless something writes to one on the way."""
    return (
        node.name in constants(graph)
        and node.op != "dequantize"
        and is_steady(graph, node)
        and all(_is_stored(graph, operand) for operand in graph.operands(node))
    )


def _is_bias(graph: Mirror, node: Node, product: Node) -> bool:
    shape, result = node.shape or (), product.shape or ()
    is_row = 0 < len(shape) <= len(result) and node.elements == shape[-1] == result[-1]
    return is_row and node.dtype == product.dtype and _is_stored(graph, node)


def as_linear_layers(graph: Mirror, values: Values) -> Mirror:
    # Only the graph as it was read can give its constants' values.
    weights = {n.name: _parameters(graph, n, values) for n in constant_products(graph)}
    for name, (weight, bias, last) in weights.items():
        sketch = Sketch(graph, node := graph[name], values)
        editor, (left, right) = sketch.editor, graph.operands(node)[-2:]
        is_left = left.name in constants(graph)
        x = right if is_left else left
        swap = *range(len(x.shape or ()) - 2), len(x.shape or ()) - 1, len(x.shape or ()) - 2
        x = build.permute(editor, x, swap) if is_left else x
        args = {"input": x, "weight": sketch.stored(weight)}
        args |= {} if bias is None else {"bias": sketch.stored(bias.reshape(-1))}
        shape = *(x.shape or ())[:-1], len(weight)
        result = build.call(editor, "aten.linear.default", args, shape, node)
        if is_left:
            result = build.identity(editor, build.permute(editor, result, swap), node)
        editor.replace(graph[last], result)
        graph = editor.finish()
    return graph


def _parameters(graph: Mirror, node: Node, values: Values) -> tuple[Array, Array | None, str]:
    """The weight, the bias, and the last operator that the layer stands for."""
    *added, _, right = graph.operands(node)
    matrix = _matrix_of(graph, node)
    assert matrix
    weight, last = values.constant(graph, matrix), node
    (user, *others) = graph.users(node) or [node]
    is_alone = not others and node.name not in {*graph.returned, *volatile(graph)}
    if (
        matrix is right
        and not added
        and is_alone
        and user.op == "add"
        and user.args.get("alpha", 1) == 1
    ):
        added = [n for n in graph.operands(user) if _is_bias(graph, n, node)]
        last = user if added else node
    bias = values.constant(graph, added[0]) if added else None
    return weight.T if matrix is right else weight, bias, last.name
