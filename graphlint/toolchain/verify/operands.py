"""The operand values behind one element of an operator's result, in a run of an fx graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...analysis.quantization import grid_of
from ...compat.internals import schema_of
from ...ir.counterexample import Operand, fewest, in_words
from ...ir.difference import Element
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node
from ..fx.exact import Exact, is_pointwise
from ..proof.source import leaves_of, upstream


def counterexample(
    graph: Mirror, node: Node | None, values: Mapping[str, Any], element: Element | None,
    grid: Grid | None = None, result: str = "the result", is_its_own: bool = True,
) -> str | None:  # fmt: skip
    """`values` has the tensors that both programs agree on. If the element `is_its_own`, only what the node reads for it is shown."""
    if element is None:
        return None
    inner = upstream(graph, node, lambda own: own.name in values or not own.inputs) if node else []
    leaves = leaves_of(graph, node, {*inner}) if node else []
    operands = [_operand(graph, own, values[own.name]) for own in leaves if own.name in values]
    if node and is_its_own and len(operands) == len(leaves) and schema_of(node.origin.target):  # fmt: skip
        is_elementwise = all(is_pointwise(own) or grid_of(own) for own in inner)
        operands = _read_for(Exact(graph, node, leaves), operands, element.place, is_elementwise)
    return in_words(operands, element, grid, result=result)


def _operand(graph: Mirror, node: Node, value: Any) -> Operand:
    grid = None if node.is_float else next(filter(None, map(grid_of, graph.users(node))), None)
    values = np.asarray(value)
    return Operand(values.astype(float) if grid else values, grid, np.nan)


def _read_for(
    exact: Exact, operands: list[Operand], place: tuple[int, ...], is_elementwise: bool
) -> list[Operand]:
    """The result turns into a NaN if it reads one. Plain integers have none, and are shown whole."""
    whole = exact.result([operand.values for operand in operands])
    if whole is None or whole.ndim != len(place) or not all(np.less(place, whole.shape)):
        return operands
    if is_elementwise:
        return [replace(own, box=_box_at(place, own.values.shape)) for own in operands]
    floats = [own for own in operands if own.values.dtype.kind == "f"]

    def with_all(some: Iterable[Any], others: Sequence[Any]) -> list[Any]:
        given = iter(some)
        return [next(given) if o.values.dtype.kind == "f" else x for o, x in zip(operands, others)]

    def is_the_same(smaller: list[Any]) -> bool:
        own = exact.result(with_all(smaller, [operand.values for operand in operands]))
        return own is not None and own.shape == whole.shape and own[place] == whole[place]

    return with_all(fewest(floats, is_the_same), operands) if exact.node.is_float else operands


def _box_at(place: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    starts = (at % size for at, size in zip(place[len(place) - len(shape) :], shape))
    return tuple(slice(at, at + 1) for at in starts)
