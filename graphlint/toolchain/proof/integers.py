"""The operators that give integers or booleans. All but quantize do so exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...analysis.quantization import grid_of
from ...errors import Declined
from ...integers.primitives import Values, in_bits, wrapped
from ...ir.mirror import Node, Ref
from .calls import no_proof
from .regions import CASTS, OnGrid, Region, is_integer, shaped
from .selections import SELECTIONS


def result_of(region: Region, node: Node) -> Values:
    if node.op in SELECTIONS:
        return shaped(SELECTIONS[node.op](_AsTheyAre(region, node), node), node)
    if node.op not in _OPERATORS:
        raise no_proof(node)
    return shaped(_OPERATORS[node.op](region, node), node)


class _AsTheyAre:
    """The operands of a selection among integers."""

    def __init__(self, region: Region, node: Node) -> None:
        self.dtype, self.node = _code(node), region.node
        self.integers, self.codes = region.integers, partial(_operand, region, node.dtype)
        self.rows = self.codes


def _operand(region: Region, dtype: str | None, argument: Any) -> Values:
    """A number takes the type of the tensors beside it."""
    is_flag = dtype == "bool" and not isinstance(argument, Ref)
    return region.integers(-bool(argument) if is_flag else argument)


def _code(node: Node) -> str:
    """Arm's passes narrow an int64."""
    return {"bool": "i1", "int64": "i4"}.get(node.dtype or "") or np.dtype(node.dtype).str[1:]


def _quantize(region: Region, node: Node) -> Values:
    if not (grid := grid_of(node)):
        raise Declined("its scales are not constant")
    return OnGrid(region, grid).codes(Ref(node.inputs[0]))


def _compared(relation: Callable[[Any, Any], Any], region: Region, node: Node) -> Values:
    sides = node.args["self"], node.args["other"]
    if all(region.graph[name].dtype == "bool" for name in node.inputs) and node.op in ("eq", "ne"):
        if not isinstance(sides[1], Ref | bool):
            raise no_proof(node)
        differ = operator.xor(*(_operand(region, "bool", side) for side in sides))
        return differ if node.op == "ne" else ~differ
    if any(region.graph[name].dtype == "bool" for name in node.inputs):
        raise no_proof(node)
    if is_integer(region.node(sides[0])):
        return relation(*map(region.integers, sides)) * -1
    (a, unit), (b, other_unit) = (region.real(side).in_units() for side in sides)
    if not np.array_equal(unit, other_unit) or unit.min() < 0:
        raise Declined("it compares values of different scales")
    return relation(a, b) * -1


def _cast(region: Region, node: Node) -> Values:
    x, before = region.integers(node.args["self"]), region.graph.operand(node).dtype
    if before == node.dtype:
        return x
    if "bool" in (before, node.dtype):
        return (x != 0) * (-1 if node.dtype == "bool" else 1)
    return wrapped(x, dtype=_code(node))


def _elementwise(
    function: Callable[..., Values], types: tuple[str, ...], region: Region, node: Node
) -> Values:
    """For operands of the result's own type, if that is one of these."""
    read = {region.graph[name].dtype for name in node.inputs}
    if node.dtype not in types or read != {node.dtype} or node.args.get("alpha", 1) != 1:
        raise no_proof(node)
    operands = (
        _operand(region, node.dtype, own) for key, own in node.args.items() if key != "alpha"
    )
    return in_bits(function(*operands), 32)


def _argmax(region: Region, node: Node) -> Values:
    x, axis = region.own_codes(node.args["self"])[0], node.args.get("dim")
    return np.argmax(x.reshape((-1,)) if axis is None else np.moveaxis(x, axis, -1), -1)


#: Each as TOSA spells it, which has no `<`.
_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq, "gt": operator.gt, "ge": operator.ge,
    "ne": lambda a, b: 1 - (a == b), "lt": lambda a, b: b > a, "le": lambda a, b: b >= a,
}  # fmt: skip
_LOGIC: dict[str, Callable[..., Values]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}
_ARITHMETIC: dict[str, Callable[..., Values]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
}  # fmt: skip
_SIGNED = "bool", "int8", "int16", "int32"
_OPERATORS: dict[str, Callable[[Region, Node], Values]] = {
    "quantize": _quantize,
    "argmax": _argmax,
    **dict.fromkeys(CASTS, _cast),
    **{name: partial(_compared, relation) for name, relation in _RELATIONS.items()},
    **{f"logical_{name}": partial(_elementwise, own, ("bool",)) for name, own in _LOGIC.items()},
    **{f"bitwise_{name}": partial(_elementwise, own, _SIGNED) for name, own in _LOGIC.items()},
    **{name: partial(_elementwise, own, ("int32",)) for name, own in _ARITHMETIC.items()},
}
