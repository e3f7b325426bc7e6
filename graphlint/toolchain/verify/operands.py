"""The operand values behind one element of an operator's result, in a run of an fx graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...analysis.quantization import grid_of
from ...analysis.state import constants
from ...ir.counterexample import Operand, fewest, in_words
from ...ir.difference import Element
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node
from ..fx.exact import Exact


def counterexample(
    graph: Mirror, node: Node | None, values: Mapping[str, Any], element: Element | None,
    grid: Grid | None = None, result: str = "the result",
) -> str | None:  # fmt: skip
    """`values` has tensors of the run. Only those elements are shown that the result depends on."""
    if element is None:
        return None
    leaves = list(dict.fromkeys(_leaves(graph, node, values))) if node else []
    grids = [next(filter(None, map(grid_of, graph.users(n))), None) for n in leaves]
    operands = [
        Operand(np.asarray(values[n.name]), *((own, own.zero_point) if own and not n.is_float else ()))
        for n, own in zip(leaves, grids) if n.name in values
    ]  # fmt: skip
    if node and len(operands) == len(leaves) and hasattr(node.origin.target, "_schema"):
        exact = Exact(graph, node, leaves)
        whole = exact.result([operand.values for operand in operands])

        def is_the_same(smaller: list[Any]) -> bool:
            own = exact.result(smaller)
            return own is not None and own.shape == shape and own[element.place] == wanted

        shape = () if whole is None else whole.shape
        if whole is not None and len(shape) == len(element.place) and all(np.less(element.place, shape)):  # fmt: skip
            wanted = whole[element.place]
            operands = fewest(operands, is_the_same)
    return in_words(operands, element, grid, result=result)


def _leaves(graph: Mirror, node: Node, values: Mapping[str, Any]) -> Iterator[Node]:
    """A quantized operand is shown as its integers."""
    for own in (own for own in graph.operands(node) if own.name not in constants(graph)):
        is_hidden = own.op == "dequantize" and own.name not in values
        yield from _leaves(graph, own, values) if is_hidden else [own]
