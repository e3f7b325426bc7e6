"""The same graph with each long attention computed head by head, so that its scores fit in memory.

It is only run, and never lowered. The proof relies on it, so it shares nothing with the fix that does the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir.mirror import Mirror, Node, Ref, with_references
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from ..ir.sizes import static
from . import once
from .quantization import grid_of

MANY_SCORES = 2**22
_MOST_HEADS = 64
_PRODUCTS, _REDUCTIONS = ("matmul", "bmm"), (*TOSA_REDUCTIONS, "amax", "sum")


@once
def by_heads(graph: Mirror) -> Mirror:
    """A head's copy of a node has `@` and its number after the name. New moves have no origin."""
    if graph.nested or not any(map(_makes_scores, graph.nodes)):
        return graph
    nodes, waiting = list[Node](), list(graph.nodes)
    while waiting:
        if inside := _makes_scores(waiting[0]) and _attention(graph, waiting):
            span = waiting[: waiting.index(inside[-1]) + 1]
            nodes += [*(node for node in span if node not in inside), *_apart(graph, inside)]
        else:
            nodes += (span := waiting[:1])
        del waiting[: len(span)]
    return replace(graph, nodes=nodes) if len(nodes) > len(graph.nodes) else graph


def whole_name(node: Node) -> str:
    return node.name.partition("@")[0]


def _shape(node: Node) -> tuple[int, ...]:
    return static(node.shape) or ()


def _is_large(node: Node) -> bool:
    return math.prod(_shape(node)) > MANY_SCORES


def _makes_scores(node: Node) -> bool:
    return node.op in _PRODUCTS and _is_large(node) and 1 < _shape(node)[0] <= _MOST_HEADS


def _axis(node: Node, heads: int) -> int | None:
    """Counted from the end, if the heads are its outermost axis and two more follow."""
    shape = _shape(node)
    axis = next((at - len(shape) for at, size in enumerate(shape) if size > 1), 0)
    return axis if axis < -2 and shape[axis] == heads else None


def _attention(graph: Mirror, nodes: Sequence[Node]) -> list[Node]:
    """The first node and all that reads it, until only small quantized tensors are left. Empty if heads mix."""
    heads, inside, unread = _shape(nodes[0])[0], dict[str, Node](), set[Node]()
    for node in nodes:
        if inside and inside.keys().isdisjoint(node.inputs):
            continue
        if not _keeps_heads_apart(graph, node, heads):
            return []
        inside[node.name] = node
        if _is_large(node) or node.dtype not in ("int8", "int16"):
            unread.update(graph.users(node))
        unread.discard(node)
        if not unread:
            return list(inside.values())
    return []


def _keeps_heads_apart(graph: Mirror, node: Node, heads: int) -> bool:
    axis, operands = _axis(node, heads), graph.operands(node)
    if axis is None or len(operands) != len(node.args.get("operands", operands)):
        return False
    axes = [_axis(operand, heads) for operand in operands]
    if _is_view(graph, node):
        return axes != [None]
    if node.op in _PRODUCTS:
        return axes == [axis, axis] and axis == -3
    if node.op in _REDUCTIONS:
        along, rank = node.args.get("axis", node.args.get("dim")), len(_shape(operands[0]))
        along = (along,) if isinstance(along, int) else along
        return axes == [axis] and bool(along) and all(at % rank - rank > axis for at in along)
    is_shared = (math.prod(_shape(operand)[: axis + 1]) == 1 for operand in operands)
    is_plain = node.op in ELEMENTWISE or grid_of(node) is not None
    return is_plain and all(shared or own == axis for own, shared in zip(axes, is_shared))


def _is_view(graph: Mirror, node: Node) -> bool:
    is_move = node.op in ("reshape", "identity", "expand") and len(node.inputs) == 1
    return is_move and node.elements == graph.operand(node).elements


def _apart(graph: Mirror, inside: Sequence[Node]) -> list[Node]:
    heads, made = _shape(inside[0])[0], dict[str, Node]()

    def one(node: Node) -> tuple[int, ...]:
        axis = (_axis(node, heads) or 0) + len(shape := _shape(node))
        return *shape[:axis], 1, *shape[axis + 1 :]

    def own_part(operand: Node, reader: Node, head: int) -> str:
        axis, name = _axis(operand, heads), f"{operand.name}@{head}"
        is_shared = not _is_view(graph, reader) and axis != _axis(reader, heads)
        if not is_shared and name not in made:
            start = tuple(head * (size != whole) for size, whole in zip(one(operand), _shape(operand)))  # fmt: skip
            made[name] = _move("slice", name, operand, [operand.name], one(operand), start=start, size=one(operand))  # fmt: skip
        return operand.name if is_shared else name

    for head in range(heads):
        for node in inside:
            name, read = f"{node.name}@{head}", [own_part(o, node, head) for o in graph.operands(node)]  # fmt: skip
            made[name] = (
                _move("reshape", name, node, read, one(node), shape=one(node))
                if _is_view(graph, node)
                else replace(
                    node, name=name, args=with_references(node.args, read), shape=one(node)
                )
            )
    for node in inside:
        if node.name in graph.returned or any(user not in inside for user in graph.users(node)):
            parts, axis = (
                [f"{node.name}@{head}" for head in range(heads)],
                _shape(node).index(heads),
            )
            made[node.name] = _move("cat", node.name, node, parts, _shape(node), axis=axis)
    return list(made.values())


def _move(
    op: str, name: str, like: Node, read: Sequence[str], result: tuple[int, ...], /, **args: Any
) -> Node:
    target = "tosa.CONCAT" if op == "cat" else f"tosa.{op.upper()}"
    args = {"operands": tuple(map(Ref, read)), **args}
    return Node(name, op, target, args, result, like.dtype, source=like.source)
