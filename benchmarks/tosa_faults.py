"""Faults to plant in a TOSA graph, from gross ones to those that few inputs meet."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tosa_reference_model

from graphlint.formats.tosa_writer import tosa_bytes
from graphlint.ir.mirror import Mirror, Node
from graphlint.rewrite.editor import Editor
from graphlint.tosa.ops import array, constant, dims, operator

#: Gives the graph with a fault in this node, if that can have one.
Fault = Callable[[Mirror, Node, random.Random], Mirror | None]
OTHER = {"add": "sub", "sub": "add", "maximum": "minimum", "mul": "add", "sigmoid": "tanh", "tanh": "sigmoid"}  # fmt: skip
_INPUTS = 200


def _with(graph: Mirror, node: Node, **args: Any) -> Mirror:
    return graph.with_nodes(lambda n: replace(n, args={**n.args, **args}) if n is node else n)


def _changing(graph: Mirror, node: Node, key: str, change: Callable[[Any], Any]) -> Mirror:
    """`change` gets the constant's values in int64. What leaves its type wraps."""
    old = node.args[key]
    if old.dtype != "int48":
        return _with(
            graph, node, **{key: constant(change(array(old).astype(int)).astype(old.dtype))}
        )
    values = (
        np.pad(np.frombuffer(old.data, "u1").reshape(-1, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    )
    data = change(values.ravel()).astype("<i8").reshape(-1, 1).view("u1")[:, :6].tobytes()
    return _with(graph, node, **{key: replace(old, data=data)})


def _at(place: Any, change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def changed(values: Any) -> Any:
        values[place] = change(values[place])
        return values

    return changed


def _operator(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    if node.op not in ("add", "sub", "maximum"):
        return None
    other = replace(node, target=f"tosa.{OTHER[node.op].upper()}")
    return graph.with_nodes(lambda n: other if n is node else n)


def _operand(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    operands = node.args["operands"]
    if node.target in ("tosa.SUB", "tosa.CONCAT"):
        return _with(graph, node, operands=operands[::-1])
    is_whole = node.op in ("add", "mul", "maximum") and graph.operand(node).shape == node.shape
    return _with(graph, node, operands=(operands[0], operands[0])) if is_whole else None


def _attribute(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    if any(node.args.get("pad", ())) and "weight" in node.args:
        top, bottom, left, right = node.args["pad"]
        return _with(graph, node, pad=(0, top + bottom, left + right, 0))
    if node.target != "tosa.PAD":
        return None
    pairs = zip(node.args["padding"][1::2], node.args["padding"][::2])
    return _with(graph, node, padding=tuple(itertools.chain(*pairs)))


def _constant(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    if node.op == "table":
        return _changing(graph, node, "table", lambda table: np.roll(table, 8))
    has_two = "weight" in node.args and node.args["weight"].shape[0] > 1
    return _changing(graph, node, "weight", _at(1, np.negative)) if has_two else None


def _multiplier(share: float) -> Fault:
    def fault(graph: Mirror, node: Node, _: Any) -> Mirror | None:
        if node.op != "rescale":
            return None
        return _changing(graph, node, "multiplier", lambda own: own - (own * share).astype(int))

    return fault


def _clamp(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    """It loses its upper bound."""
    if node.op != "clamp":
        return None
    highest = np.array(np.iinfo(node.dtype).max, node.dtype).tobytes()
    return _with(graph, node, max_val=highest.ljust(len(node.args["max_val"]), b"\0"))


def _in_table(change: Callable[[Any, random.Random], Any]) -> Fault:
    def fault(graph: Mirror, node: Node, chance: random.Random) -> Mirror | None:
        if node.op != "table":
            return None
        return _changing(graph, node, "table", lambda table: change(table, chance))

    return fault


def _entry(table: Any, chance: random.Random) -> Any:
    """One is off by a twentieth of the range, or the last of an int8 table by one, which may wrap."""
    if len(table) == 256 and chance.random() < 0.5:
        return _at(-1, lambda own: own + 1)(table)
    by = 12 if len(table) == 256 else 3000
    return _at(chance.randrange(len(table)), lambda own: own - by * (1 if own > 0 else -1))(table)


def _quarter(table: Any, chance: random.Random) -> Any:
    start = chance.randrange(4) * len(table) // 4
    return _at(slice(start, start + len(table) // 4), np.zeros_like)(table)


def _row(graph: Mirror, node: Node, chance: random.Random) -> Mirror | None:
    """One row of an embedding is its neighbour."""
    table = node if node.op == "gather" else None
    while table and table.inputs:
        table = graph.operand(table)
    if not table or table.op != "const":
        return None
    at = chance.randrange(1, (shape := dims(graph.operand(node)))[1])

    def change(values: Any) -> Any:
        rows = values.reshape(shape)
        rows[:, at] = rows[:, at - 1]
        return values

    return _changing(graph, table, "value", change)


def _bias(steps: float, in_one_channel: bool = False) -> Fault:
    """By steps of the rescaled result. Half a step less is a rescale that truncates."""

    def fault(graph: Mirror, node: Node, chance: random.Random) -> Mirror | None:
        if "bias" not in node.args or (user := graph.users(node)[0]).op != "rescale":
            return None
        multiplier, shift = (array(user.args[key]).astype(int) for key in ("multiplier", "shift"))
        by = np.broadcast_to(np.round(steps * 2.0**shift / multiplier), dims(node)[-1]).astype(int)
        by = by * (np.arange(len(by)) == chance.randrange(len(by))) if in_one_channel else by
        return _changing(graph, node, "bias", lambda own: own + by[: len(own)])

    return fault


def _zero_point(graph: Mirror, node: Node, chance: random.Random) -> Mirror | None:
    keys = {"matmul": ("a_zp", "b_zp"), "conv2d": ("input_zp",)}.get(node.op)
    if not keys or graph.operand(node).dtype != "int8":
        return None
    return _changing(graph, node, chance.choice(keys), lambda own: own + (1 if own < 0 else -1))


def _weight(graph: Mirror, node: Node, chance: random.Random) -> Mirror | None:
    """One is off by 8."""
    if "weight" not in node.args:
        return None
    place = tuple(map(chance.randrange, node.args["weight"].shape))
    return _changing(graph, node, "weight", _at(place, lambda own: own + (8 if own < 0 else -8)))


def _wrap(graph: Mirror, node: Node, _: Any) -> Mirror | None:
    """A sum wraps at 16 bits."""
    if node.op not in ("reduce_sum", "matmul") or node.dtype != "int32":
        return None
    editor = Editor(graph)
    sums = editor.copy(node, graph.operands(node))
    narrow = operator(editor, "CAST", [sums], dims(node), "int16")
    editor.replace(node, operator(editor, "CAST", [narrow], dims(node), "int32"))
    return editor.finish()


GROSS: dict[str, Fault] = {
    "operator": _operator,
    "operand": _operand,
    "attribute": _attribute,
    "constant": _constant,
    "scale": _multiplier(0.25),
}
FINE: dict[str, Fault] = {
    "clamp": _clamp,
    "table entry": _in_table(_entry),
    "table too high": _in_table(lambda own, _: own + (own < (127 if len(own) == 256 else 32767))),
    "quarter of a table": _in_table(_quarter),
    "embedding row": _row,
    "bias": _bias(1),
    "one bias": _bias(-1, in_one_channel=True),
    "truncation": _bias(-0.5),
    "multiplier": _multiplier(0.01),
    "zero point": _zero_point,
    "weight": _weight,
    "wrap": _wrap,
}
FAULTS = GROSS | FINE


def written(graph: Mirror) -> bytes:
    return tosa_bytes(replace(graph, origin=None))


def changes_a_result(right: Mirror, wrong: Mirror) -> bool:
    """On the TOSA reference model, for one of some hundred inputs of all sizes and offsets."""
    graphs = written(right), written(wrong)
    for inputs in _inputs(right):
        (own, status), (other, other_status) = (tosa_reference_model.run(g, inputs) for g in graphs)
        is_defined = status == other_status == tosa_reference_model.GraphStatus.TOSA_VALID
        if is_defined and not all(map(np.array_equal, own, other)):
            return True
    return False


def _inputs(graph: Mirror) -> Iterator[list[Any]]:
    noise = np.random.default_rng(0)
    rows = min((dims(graph.operand(n))[1] for n in graph.nodes if n.op == "gather"), default=2)

    def drawn(node: Node) -> Any:
        if node.dtype not in ("int8", "int16"):
            values = noise.normal(size=node.shape) if node.is_float else noise.integers(rows, size=node.shape)  # fmt: skip
            return values.astype(node.dtype)
        values = noise.normal(noise.choice([0, noise.uniform(-1, 1)]), noise.uniform(0, 0.7), node.shape)  # fmt: skip
        return (values.clip(-1, 1) * np.iinfo(node.dtype).max).astype(node.dtype)

    return ([drawn(node) for node in graph.user_inputs] for _ in range(_INPUTS))
