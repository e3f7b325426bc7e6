"""TOSA values that are an elementwise function of a single int8 tensor."""

from __future__ import annotations

from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE
from . import once
from .state import constants


@once
def single_arguments(mirror: Mirror) -> dict[str, Node]:
    """For each value that is an elementwise function of one int8 tensor, that tensor."""
    fixed = constants(mirror)
    found: dict[str, Node] = {}
    for node in mirror.nodes:
        plain = (
            node.op in ELEMENTWISE and not node.args.get("per_channel") and node.name not in fixed
        )
        if not plain or len(node.inputs) != len(node.args["operands"]):
            continue
        varying = [
            o for o in mirror.operands(node) if not (o.name in fixed and _is_scalar(mirror, o))
        ]
        arguments = {found.get(operand.name, operand) for operand in varying}
        if (
            len(arguments) == 1
            and (only := arguments.pop()).dtype == "int8"
            and only.shape == node.shape
        ):
            found[node.name] = only
    return found


def _is_scalar(mirror: Mirror, node: Node) -> bool:
    while node.op in ("rescale", "reshape") and len(node.inputs) == 1:
        node = mirror.operand(node)
    return node.op == "const" and node.elements == 1
