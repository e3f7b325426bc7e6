"""Finding the operator at which the shipped blob goes wrong, by comparing it with a fresh one from Vela."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir.delegate import Blob
from ...ir.mirror import Mirror, Node
from ...ir.operators import ELEMENTWISE, FUSED
from ...vela.streams import first_unshared
from .delegates import Lowered


def first_wrong(blob: Blob, lowered: Lowered, inputs: Sequence[bytes]) -> Node | None:
    """The operator of the delegate's source that first reads or makes a wrong value."""
    source, price = lowered.source, lowered.oracle and lowered.oracle.try_price(lowered.tosa)
    if not price or price.inputs != list(map(len, inputs)):
        return None
    if (blob.commands, blob.weights) == (price.blob.commands, price.blob.weights):
        moved = (n for n, a, b in zip(source.user_inputs, blob.inputs, price.blob.inputs) if a != b)
        return next((first_operator(source, node) for node in moved), None)
    return next(first_missing(blob, lowered), None)


def first_missing(blob: Blob, lowered: Lowered) -> Iterator[Node]:
    """The first operators of the source whose results the stream does not compute."""
    graph = lowered.fixed.mirror if lowered.fixed else lowered.tosa
    return (own for node in first_unshared(blob, graph) for own in _origins(lowered, node))


def first_operator(graph: Mirror, node: Node | None = None) -> Node | None:
    node = node or next(iter(graph.user_inputs), None)
    while node and node.op in ("input", "quantize", "dequantize") and graph.users(node):
        node = graph.users(node)[0]
    return node


def _origins(lowered: Lowered, tensor: Node) -> Iterator[Node]:
    """Tables lose their origin, but keep their order."""
    source = lowered.source
    if origin := source.by_name.get(tensor.marks.lineage or ""):
        yield origin
    yield from (node for node in source.nodes if tensor.source and node.source == tensor.source)
    kept = {node.marks.lineage for node in lowered.tosa.nodes}
    lost = (
        n
        for n in source.nodes
        if n.name not in kept and n.op not in ("input", "quantize", "dequantize")
    )
    tables = (node for node in lowered.tosa.nodes if node.op == "table")
    yield from (
        node for node, table in zip(filter(_is_function, lost), tables) if table.name == tensor.name
    )


def _is_function(node: Node) -> bool:
    return len(node.inputs) == 1 and node.op in ELEMENTWISE - FUSED
