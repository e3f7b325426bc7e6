"""Storing what a graph computes from constants, where the CPU would have to compute it."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.aliasing import escaping, is_steady, seen_to_change
from ..analysis.state import constants
from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT, is_pure
from ..ir.sizes import static
from ..rewrite.editor import Editor
from ..rules.support import Support
from ..tosa.ops import constant
from .on_cpu import is_exact

#: How much flash a stored result may take beyond the tensors that it is made of.
MAX_GROWTH = 256 * 1024
_STORABLE = ("float32", "int64", "int32", "bool")


def refused_constants(graph: Mirror, support: Support) -> Iterator[Node]:
    """The computed constants whose readers leave more on the CPU than with the stored result."""
    fixed = constants(graph)
    for node in graph.nodes:
        if node.name not in fixed or node.dtype not in _STORABLE or not _is_plain(graph, node):
            continue
        readers = (u for u in graph.users(node) if u.name not in fixed and _is_plain(graph, u))
        if not (reader := next(readers, None)) or node.name in escaping(graph):
            continue
        steps = _replaceable_steps(graph, node)
        if (
            any(step.op not in DATA_MOVEMENT for step in steps)
            # A trial copies fx nodes, so what a fix has just made waits for the next round.
            and all(n.origin for step in (*steps, reader) for n in (step, *graph.operands(step)))
            and (on_cpu := support.trial(support.alone(graph, [*steps, reader]), False).on_cpu)
            and on_cpu > support.trial(support.alone(graph, [reader]), False).on_cpu
        ):
            yield node


def refused_choices(graph: Mirror, support: Support) -> Iterator[Node]:
    """Quantized choices between constants, which the quantizer makes of a fixed attention mask."""
    fixed = constants(graph)
    for node in graph.nodes:
        if node.op != "quantize" or node.name not in fixed or node.name in escaping(graph):
            continue
        if (
            (choice := graph.operand(node)).op == "where"
            and _is_plain(graph, choice)
            and (steps := _replaceable_steps(graph, node))
            and all(is_exact(graph, step) for step in steps)
            and support.trial(support.alone(graph, [choice], stores=False), False).on_cpu
        ):
            yield node


def stored(graph: Mirror, node: Node, support: Support) -> Editor:
    editor, value = Editor(graph), constant(support.constant(graph, node))
    editor.replace(node, editor.add("const", "const", {"value": value}, value.shape, node))
    return editor


def sums_in_place(graph: Mirror) -> Iterator[Node]:
    """`indices += constant` on a temporary, which hides that the result is a constant too."""
    for node in graph.nodes:
        if (
            node.op in ("add_", "sub_", "mul_")
            and node.dtype in ("int64", "int32")
            and all(operand.dtype == node.dtype for operand in graph.operands(node))
            and constants(graph).issuperset(node.inputs)
            and seen_to_change(graph).isdisjoint((node.name, *node.inputs))
        ):
            yield node


def out_of_place(graph: Mirror, node: Node) -> Editor:
    editor, op = Editor(graph), node.op.removesuffix("_")
    target = node.target.replace(node.op, op)
    editor.replace(node, editor.add(op, target, node.args, node.shape, node))
    return editor


def _is_plain(graph: Mirror, node: Node) -> bool:
    values = node, *graph.operands(node)
    return is_pure(node) and node.bytes > 0 and all(static(v.shape) is not None for v in values)


def _replaceable_steps(graph: Mirror, node: Node) -> list[Node]:
    """The operators that compute a constant; none if a stored result cannot stand for them."""
    sources = _sources(graph, node)
    held = sum(source.bytes for source in sources if source.op == "input")
    if node.bytes > held + MAX_GROWTH or not all(is_steady(graph, source) for source in sources):
        return []
    return [source for source in sources if source.op != "input"]


def _sources(graph: Mirror, node: Node) -> list[Node]:
    """A node and all that it is computed from, in program order."""
    found = {node.name}
    for source in reversed(graph.nodes[: graph.position[node.name] + 1]):
        found.update(source.inputs if source.name in found else ())
    return [source for source in graph.nodes if source.name in found]
