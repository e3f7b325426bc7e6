"""Running a TOSA graph of integers, on values or on fingerprints."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import Declined
from ..integers.primitives import Array, OutOfRange, Values, in_bits
from ..ir.mirror import Constant, Mirror, Node, Ref
from ..ir.shelf import Shelf
from .ops import dims
from .semantics import BITS, OPERATORS, Call

MAX_ELEMENTS = 2**27


def interpret(
    mirror: Mirror, inputs: Sequence[Values],
    finish: Callable[[Node, Values], Values] = lambda _, values: values,
) -> list[Values]:  # fmt: skip
    """The outputs, each through `finish` as soon as it is there. A true is -1, as on the NPU.

    Raises OutOfRange where TOSA leaves the result undefined, and Declined for other operators.
    """
    require_runnable(mirror)
    values = {n.name: v.reshape(dims(n)) for n, v in zip(mirror.user_inputs, inputs, strict=True)}
    last_read = {name: node for node in mirror.nodes for name in (node.name, *node.inputs)}
    outputs = {}
    for node in mirror.nodes:
        if node.op != "input":
            values[node.name] = _result(mirror, node, values)
        if node.name in mirror.returned:
            outputs[node.name] = finish(node, values[node.name])
        for name in {node.name, *node.inputs}:
            if last_read[name] is node:
                del values[name]
    return [outputs[output.name] for output in mirror.outputs]


def run(mirror: Mirror, inputs: Sequence[Array], shelf: Shelf | None = None) -> list[Array] | None:
    """On arrays of the graph's own types. None where TOSA leaves the result undefined."""

    def typed(node: Node, values: Array) -> Array:
        values = values.astype(node.dtype)
        return shelf.put(values) if shelf else values

    numbers = [v * -1 if v.dtype == bool else v.astype(np.int64) for v in inputs]
    try:
        return interpret(mirror, numbers, typed)
    except OutOfRange:
        return None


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


def _result(mirror: Mirror, node: Node, values: Mapping[str, Values]) -> Values:
    kind, dtype = node.target.removeprefix("tosa."), node.dtype or ""

    def argument(value: Any) -> Any:
        if isinstance(value, Ref):
            return values[value.name]
        return numbers(value) if isinstance(value, Constant) else value

    operands = [mirror[operand.name] for operand in node.args.get("operands", ())]
    call = Call(dims(node), dtype, operands[0].dtype or "" if operands else "")
    named = {key: argument(value) for key, value in node.args.items() if key != "operands"}
    result = OPERATORS[kind](call, *(values[operand.name] for operand in operands), **named)
    if np.shape(result) != call.shape:
        raise Declined(f"{node.name} is {node.type}, which is not what its {kind} gives")
    return in_bits(result, BITS[dtype]) if BITS[dtype] > 16 else result


def numbers(constant: Constant) -> Array:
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
    return values.reshape(constant.shape).astype(np.int64)
