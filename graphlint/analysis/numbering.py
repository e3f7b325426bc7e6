"""Value numbering: which nodes are sure to compute the same value."""

from __future__ import annotations

from typing import Any

from ..ir.mirror import Mirror, Node, Ref
from ..ir.operators import is_pure, permutation
from . import once
from .aliasing import is_steady

#: Defaults that files leave out, for the operators that are commonly spelled both ways.
_DEFAULTS = {
    "alpha": 1, "beta": 1, "keepdim": False, "dtype": None, "bias": None, "groups": 1, "step": 1,
    "approximate": "none", "memory_format": None, "ceil_mode": False,
}  # fmt: skip
_OTHER_MEANINGS = ("elu", "celu", "isclose", "diagonal", "linalg_cross")
_COMMUTATIVE = ("add", "mul", "eq", "ne", "logical_and", "logical_or", "bitwise_and", "bitwise_or")


@once
def first_equal(mirror: Mirror) -> dict[str, Node]:
    """For each node, the first one with the same value. That is often the node itself."""
    first: dict[str, Node] = {}
    by_key: dict[Any, Node] = {}
    for node in mirror.nodes:
        comparable = is_pure(node) and is_steady(mirror, node)
        first[node.name] = by_key.setdefault(_key(node, first), node) if comparable else node
    return first


def _key(node: Node, first: dict[str, Node]) -> Any:
    result = node.shape, node.dtype, node.dim_order, node.marks.tag, node.marks.special_type
    if node.op == "reshape" and node.inputs and node.shape is not None:
        return "reshape", first[node.inputs[0]], result
    if node.op == "permute" and node.inputs and (order := permutation(node, len(node.shape or ()))):
        return order, first[node.inputs[0]], result
    args = {
        key: _exact(value, first)
        for key, value in node.args.items()
        if node.op in _OTHER_MEANINGS or not _is_default(key, value)
    }
    if node.op in _COMMUTATIVE and list(args) == ["self", "other"]:
        return node.target, frozenset(args.values()), result
    return node.target, tuple(args.items()), result


def _is_default(key: str, value: Any) -> bool:
    return key in _DEFAULTS and repr(value) == repr(_DEFAULTS[key]) and not isinstance(value, Ref)


def _exact(value: Any, first: dict[str, Node]) -> Any:
    """Python holds 1, 1.0 and True equal, and 0.0 and -0.0. Operators do not."""
    if isinstance(value, Ref):
        return first[value.name]
    if isinstance(value, tuple):
        return tuple(_exact(item, first) for item in value)
    return (type(value), repr(value)) if isinstance(value, int | float | complex) else value
