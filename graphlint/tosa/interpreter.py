"""Running a TOSA graph of integers, on values or on fingerprints."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..analysis.by_heads import by_heads
from ..errors import Declined
from ..integers.primitives import Array, OutOfRange, Values, in_bits
from ..ir.mirror import Constant, Mirror, Node, Ref
from ..ir.shelf import Shelf
from ..progress import counted
from .ops import dims
from .semantics import BITS, OPERATORS, Types
from .validity import fault_of

MAX_ELEMENTS = 2**27
Value = TypeVar("Value")
#: Gives what the readers of a node get in place of its result.
Adjust = Callable[[Node, Values], Values]


def walk(
    mirror: Mirror, evaluate: Callable[[Node, Mapping[str, Value]], Value]
) -> Iterator[tuple[Node, Value]]:
    """Each node with its value. `evaluate` gets the earlier ones that are still to be read."""
    last_read = {name: node for node in mirror.nodes for name in (node.name, *node.inputs)}
    values: dict[str, Value] = {}
    for node in counted(mirror.nodes, "TOSA operator"):
        values[node.name] = evaluate(node, values)
        yield node, values[node.name]
        for name in {node.name, *node.inputs}:
            if last_read[name] is node:
                del values[name]


def interpret(
    mirror: Mirror, inputs: Sequence[Values], adjust: Adjust | None = None
) -> Iterator[tuple[Node, Values]]:
    """Each tensor in turn. A true is -1, as on the NPU.

    Raises OutOfRange where TOSA leaves the result undefined, and Declined for other operators.
    """
    require_runnable(mirror)
    given = {n.name: v.reshape(dims(n)) for n, v in zip(mirror.user_inputs, inputs, strict=True)}

    def evaluate(node: Node, values: Mapping[str, Values]) -> Values:
        result = given[node.name] if node.op == "input" else result_of(mirror, node, values)
        return adjust(node, result) if adjust else result

    return walk(mirror, evaluate)


def run(
    mirror: Mirror, inputs: Sequence[Array], shelf: Shelf | None = None,
    adjust: Adjust | None = None,
) -> list[Array] | None:  # fmt: skip
    """The outputs, in the graph's own types. None where TOSA leaves the result undefined."""
    numbers, outputs = [v * -1 if v.dtype == bool else v.astype(np.int64) for v in inputs], {}
    try:
        for node, values in interpret(mirror if adjust else by_heads(mirror), numbers, adjust):
            if node.name in mirror.returned:
                typed = values.astype(node.dtype)
                outputs[node.name] = shelf.put(typed) if shelf else typed
    except OutOfRange:
        return None
    return [outputs[value.name] for value in mirror.outputs]


def without_wrapping(mirror: Mirror) -> Mirror:
    """The graph with no result where a product overflows. TOSA wraps it, which is no more right than to saturate."""
    return mirror.with_nodes(
        lambda n: replace(n, args={**n.args, "wraps": False}) if n.target == "tosa.MUL" else n
    )


def require_runnable(mirror: Mirror) -> None:
    ends = {*mirror.returned, *(node.name for node in mirror.user_inputs)}
    for node in mirror.nodes:
        kind = node.target.removeprefix("tosa.")
        if kind not in OPERATORS and node.op != "input":
            raise Declined(f"graphlint does not run TOSA's {kind}")
        if node.dtype not in BITS or (node.dtype == "int48" and node.name in ends):
            raise Declined(f"{node.name} is {node.type}, which is not compared")
        if not 0 < min(dims(node), default=1) <= math.prod(dims(node)) <= MAX_ELEMENTS:
            raise Declined(f"{node.name} has no elements, or more than {MAX_ELEMENTS:,}")


def result_of(mirror: Mirror, node: Node, values: Mapping[str, Values]) -> Values:
    kind, dtype = node.target.removeprefix("tosa."), node.dtype or ""

    def read(value: Any, as_stored: bool) -> Any:
        if isinstance(value, Ref):
            return values[value.name]
        return numbers(value, as_stored) if isinstance(value, Constant) else value

    # These are a model's largest constants, and would take eight times their size.
    def argument(key: str, value: Any) -> Any:
        return read(
            value, key == "weight" or (kind == "CONST" and _is_only_picked_from(mirror, node))
        )

    operands = [mirror[operand.name] for operand in node.args.get("operands", ())]
    call = Types(dims(node), dtype, operands[0].dtype or "" if operands else "")
    named = {key: argument(key, value) for key, value in node.args.items() if key != "operands"}
    if operands and (fault := fault_of(kind, call, dims(operands[0]), named)):
        raise Declined(f"{node.name} {fault}")
    result = OPERATORS[kind](call, *(values[operand.name] for operand in operands), **named)
    if np.shape(result) != call.shape:
        raise Declined(f"{node.name} is {node.type}, which is not what its {kind} gives")
    return in_bits(result, BITS[dtype]) if BITS[dtype] > 16 else result


def _is_only_picked_from(mirror: Mirror, node: Node) -> bool:
    return node.dtype in ("int8", "int16") and node.name not in mirror.returned and all(
        (user.op == "gather" and user.inputs[1] != node.name)
        or (user.op == "reshape" and _is_only_picked_from(mirror, user))
        for user in mirror.users(node)
    )  # fmt: skip


def numbers(constant: Constant, as_stored: bool = False) -> Array:
    dtype, count = constant.dtype, math.prod(constant.shape)
    if dtype not in (*BITS, "int4") or len(constant.data) * 8 < count * {**BITS, "int4": 4}[dtype]:
        raise Declined(f"the constant {constant.name} holds no {count:,} integers")
    data = np.frombuffer(constant.data, np.int8)
    if dtype == "int4":
        values = np.stack([data << 4 >> 4, data >> 4], 1).ravel()[:count]
    elif dtype == "int48":
        values = np.pad(data.reshape(-1, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    else:
        values = (data != 0) * -1 if dtype == "bool" else data.view(dtype)
    return values.reshape(constant.shape).astype(
        values.dtype if as_stored else np.int64, copy=False
    )
