"""Making cheap what has to stay on the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..analysis.quantization import input_grid
from ..analysis.state import constants
from ..ir.choices import Site
from ..ir.mirror import Mirror, Node, with_references
from ..ir.operators import DATA_MOVEMENT, LOOKUPS, SHAPE_READERS
from ..rewrite.editor import Editor

#: These give the same bits on the CPU as on the NPU.
_EXACT = DATA_MOVEMENT | SHAPE_READERS | {
    "quantize", "dequantize", "where", "full", "scalar_tensor", "arange", "index", "gather",
    "_to_dim_order_copy", "_to_copy", "eq", "ne", "lt", "le", "gt", "ge", "any", "all",
}  # fmt: skip


def float_lookups(graph: Mirror) -> Iterator[Node]:
    """Lookups in a quantized table, which is dequantized whole if they run on the CPU."""
    fixed = constants(graph)
    for node in graph.nodes:
        if node.op in LOOKUPS and node.name not in fixed:
            table = graph.operand(node)
            if table.name in fixed and input_grid(table) and node.bytes < table.bytes:
                yield node


def rows_first(graph: Mirror, node: Node) -> Editor:
    editor, (table, *indices) = Editor(graph), graph.operands(node)
    integers = graph.operand(table)
    args = with_references(node.args, [value.name for value in (integers, *indices)])
    rows = editor.add(node.op, node.target, args, node.shape, node, integers.dtype)
    editor.replace(node, editor.copy(table, [rows], node.shape))
    return editor


def side_partitions(graph: Mirror) -> Iterator[list[Node]]:
    """Partitions without float arithmetic that lie wholly before or wholly after the main one."""
    parts: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if node.partition:
            parts.setdefault(node.partition, []).append(node)
    light = [tag for tag, nodes in parts.items() if all(is_exact(graph, node) for node in nodes)]
    if len(parts) - len(light) != 1 or graph.has_stale_tags:
        return
    yield from (parts[tag] for tag in light)


def is_exact(graph: Mirror, node: Node) -> bool:
    return node.op in _EXACT or not any(value.is_float for value in (node, *graph.operands(node)))


def untagged(graph: Mirror, nodes: Sequence[Node]) -> Editor:
    editor = Editor(graph)
    for node in graph.nodes:
        if node.marks.tag == nodes[0].partition:
            editor.mark(node, tag=None)
    return editor


def kept_on_cpu(graph: Mirror, sites: Sequence[Site]) -> set[Node]:
    """These operators, with the Q/DQ nodes and constants that serve only them."""
    kept = {node for node in graph.nodes if any(site.covers(node) for site in sites)}
    for node in graph.nodes:
        if node.op in ("quantize", "getitem") and graph.operand(node) in kept:
            kept.add(node)
    for node in reversed(graph.nodes):
        is_operand = node.op == "dequantize" or node.name in constants(graph)
        if is_operand and graph.users(node) and kept.issuperset(graph.users(node)):
            kept.add(node)
    return kept
