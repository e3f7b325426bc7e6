"""Float operators in the midst of a quantized graph."""

from __future__ import annotations

from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT, FUSED, SHAPE_READERS, VIEWS
from . import once
from .quantization import input_grid, output_grid
from .state import constants

_BOOKKEEPING = ("input", "quantize", "dequantize", "getitem", "copy_", "delegate", "sym_size")
_CONTROL_FLOW = ("cond", "while_loop")


def is_float_value(mirror: Mirror, node: Node) -> bool:
    return node.is_float and node.name not in constants(mirror)


def fuses(node: Node) -> bool:
    return node.op == "getitem" or node.op.removesuffix("_") in FUSED


def reads_quantized(mirror: Mirror, operand: Node, reader: Node) -> bool:
    if operand.op == "dequantize":
        return True
    if not fuses(reader) or len(mirror.users(operand)) != 1:
        return False
    sources = [node for node in mirror.operands(operand) if is_float_value(mirror, node)]
    return bool(sources) and all(
        n.op == "dequantize" or (fuses(operand) and n.inputs) for n in sources
    )


def is_requantized(mirror: Mirror, node: Node) -> bool:
    """Whether all of an operator's float results go straight to quantize nodes."""
    waiting = [node]
    while waiting:
        value = waiting.pop()
        if value.shape is not None and not value.is_float:
            continue
        if value.name in mirror.returned:
            return False
        for user in mirror.users(value):
            if fuses(user):
                waiting.append(user)
            elif user.op != "quantize" and "assert" not in user.op:
                return False
    return True


@once
def float_operators(mirror: Mirror) -> list[Node]:
    """Operators that compute in float on values that were quantized before."""
    after_quantization: set[str] = set()
    found = []
    for node in mirror.nodes:
        if node.name in constants(mirror):
            continue
        if node.op != "dequantize" and after_quantization.isdisjoint(node.inputs):
            continue
        after_quantization.add(node.name)
        operands = [operand for operand in mirror.operands(node) if is_float_value(mirror, operand)]
        if node.op in _BOOKKEEPING or "assert" in node.op or not operands:
            continue
        if not all(reads_quantized(mirror, o, node) for o in operands) or not is_requantized(
            mirror, node
        ):
            found.append(node)
    return found


def _unmarked(mirror: Mirror) -> list[Node]:
    """Nothing, in a graph from a release whose quantizer leaves no marks."""
    unmarked = [node for node in mirror.nodes if not node.marks.arm]
    return unmarked if len(unmarked) < len(mirror.nodes) else []


@once
def unmarked_arithmetic(mirror: Mirror) -> list[Node]:
    """Operators that look quantized only because both their neighbours are."""
    harmless = {*_BOOKKEEPING, *_CONTROL_FLOW, *DATA_MOVEMENT, *VIEWS, *SHAPE_READERS}
    reported = set(float_operators(mirror))
    return [
        node
        for node in _unmarked(mirror)
        if node.op not in harmless
        and not any(word in node.op for word in ("assert", "dropout"))
        and node not in reported
        and any(o.op == "dequantize" and is_float_value(mirror, o) for o in mirror.operands(node))
    ]


@once
def unmarked_moves(mirror: Mirror) -> list[Node]:
    """Moves between Q/DQ nodes that Arm's quantizer did not mark, so that its partitioner skips them."""
    return [
        node
        for node in _unmarked(mirror)
        if node.op in DATA_MOVEMENT - {"identity", "getitem"}
        and is_float_value(mirror, node)
        and (before := input_grid(mirror.operand(node)))
        and (after := output_grid(mirror, node))
        and before.dtype == after.dtype
        and is_requantized(mirror, node)
    ]
