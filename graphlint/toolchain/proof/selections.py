"""Operators that only pick among values. Quantizing their operands is the same as quantizing their result."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from ...errors import Declined
from ...integers import images
from ...integers.fingerprints import Fingerprints
from ...integers.primitives import (
    LOWEST,
    Array,
    Values,
    gathered,
    padded,
    scattered,
    taps,
)
from ...ir.mirror import Node, Ref
from ...ir.operators import DATA_MOVEMENT
from ...tosa.ops import dims
from ...tosa.semantics import OPERATORS, Types, row_index
from .calls import called, moved, no_proof


class Operands(Protocol):
    #: The type that `codes` have, such as `i1`.
    dtype: str

    def codes(self, argument: Any) -> Values:
        """A tensor or a number among which the operator picks, on the result's grid."""

    def rows(self, argument: Any) -> Values:
        """The same for a table that is only picked from, which may come in a narrow type."""

    def integers(self, argument: Ref) -> Values:
        """An index or a mask, in which a true is -1."""

    def node(self, argument: Ref) -> Node: ...


#: The arguments that hold the elements of a move.
_DATA = "self", "input", "tensors", "weight", "values", "src", "source"
_FILLS = "pad", "constant_pad_nd"
_MOVES = (DATA_MOVEMENT - {"getitem", "as_strided", "view_dtype"}) | {
    "upsample_nearest2d", "slice_scatter", "select_scatter", "reflection_pad1d", "reflection_pad2d",
    "replication_pad1d", "replication_pad2d", *_FILLS,
}  # fmt: skip


def only_moves(node: Node) -> bool:
    """Whether all of its elements are those of one operand."""
    return node.op in _MOVES and node.op not in _FILLS and len(node.inputs) == 1


def _references(argument: Any) -> list[Ref]:
    items = argument if isinstance(argument, tuple) else (argument,)
    return [item for item in items if isinstance(item, Ref)]


def _indices(given: Operands, node: Node) -> dict[str, Values]:
    others = (value for key, value in node.args.items() if key not in (*_DATA, "value"))
    return {ref.name: given.integers(ref) for value in others for ref in _references(value)}


def _move(given: Operands, node: Node, slot: int | None = None) -> Values:
    if node.origin is None:
        # One that takes a head out of a tensor, or joins the heads.
        operands, call = map(given.codes, node.args["operands"]), Types(dims(node), "", "")
        named = {key: value for key, value in node.args.items() if key != "operands"}
        return OPERATORS[node.target.removeprefix("tosa.")](call, *operands, **named)
    if node.args.get("accumulate"):
        raise no_proof(node)
    data = [ref for key in _DATA for ref in _references(node.args.get(key))]
    parts = [given.codes(ref) for ref in data]
    if node.op == "identity":
        return parts[0]
    indices = {
        name: values != 0 if given.node(Ref(name)).dtype == "bool" else values
        for name, values in _indices(given, node).items()
    }
    if any(isinstance(values, Fingerprints) for values in indices.values()):
        raise no_proof(node)
    is_filled = node.op in _FILLS and node.args.get("mode", "constant") == "constant"
    parts += [given.codes(node.args.get("value") or 0.0)] if is_filled else []

    def move(fields: list[Array]) -> Array:
        fill = {"value": fields[-1].item()} if is_filled else {}
        result = called(node, indices | {ref.name: own for ref, own in zip(data, fields)}, **fill)
        picked: Array = result if slot is None else result[slot]
        return picked

    return moved(move, parts)


def _by_index(rule: Callable[[Operands, Node], Values], given: Operands, node: Node) -> Values:
    is_variable = any(isinstance(at, Fingerprints) for at in _indices(given, node).values())
    return (rule if is_variable else _move)(given, node)


def _flat_index(given: Operands, x: Values, indices: tuple[Any, ...]) -> tuple[list[int], Values]:
    """The indexed axes, and one index for all of them together."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if any(given.node(indices[axis]).dtype == "bool" for axis in axes):
        raise Declined("graphlint has no proof for a mask as an index")
    total: Values = 0
    for axis in axes:
        at = given.integers(indices[axis])
        if not isinstance(at, Fingerprints):
            at = np.where(at < 0, at + x.shape[axis], at)
        elif axis != axes[0] and at.algebra.bounds(at).low < 0:
            # TOSA would have a result then, and take it from the row before.
            raise Declined("an index along a later axis may be negative")
        total = total * x.shape[axis] + at
    return axes, total


def _rows(given: Operands, node: Node, table: Values, at: Values) -> Values:
    """TOSA gathers no booleans, so those go as ones and zeros."""
    at = row_index(table, at.reshape((len(table), -1)))
    if node.dtype == "bool":
        return (gathered((table != 0) * 1, at, dtype=given.dtype) != 0) * -1
    return gathered(table, at, dtype=given.dtype)


def _picked(given: Operands, node: Node, x: Values, indices: tuple[Any, ...]) -> Values:
    axes, at = _flat_index(given, x, indices)
    rest = np.moveaxis(x, axes, range(len(axes)))
    table = rest.reshape((1, math.prod(rest.shape[: len(axes)]), -1))
    rows = _rows(given, node, table, at).reshape((*at.shape, *rest.shape[len(axes) :]))
    # Indices that stand side by side keep their place among the axes.
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return np.moveaxis(rows, range(at.ndim), range(first, first + at.ndim))


def _index_select(given: Operands, node: Node) -> Values:
    x = given.codes(node.args["self"])
    indices = (None,) * (node.args["dim"] % x.ndim) + (node.args["index"],)
    return _picked(given, node, x, indices).reshape(dims(node))


def _gather(given: Operands, node: Node) -> Values:
    x, at, axis = (
        given.codes(node.args["self"]),
        given.integers(node.args["index"]),
        node.args["dim"],
    )
    x, at = np.moveaxis(x, axis, -1), np.moveaxis(at, axis, -1)
    table = x[tuple(map(slice, at.shape[:-1]))].reshape((-1, x.shape[-1], 1))
    return np.moveaxis(_rows(given, node, table, at).reshape(at.shape), -1, axis)


def _index_put(given: Operands, node: Node) -> Values:
    x, new = given.codes(node.args["self"]), given.codes(node.args["values"])
    axes, at = _flat_index(given, x, node.args["indices"])
    if node.args.get("accumulate") or len(axes) > 1 or at.ndim > 1:
        raise no_proof(node)
    axis = axes[0]
    new = np.broadcast_to(new, (*x.shape[:axis], at.size, *x.shape[axis + 1 :]))
    x, new = np.moveaxis(x, axis, 0), np.moveaxis(new, axis, 0)
    table = x.reshape((1, len(x), -1))
    at = row_index(table, at.reshape((1, -1)))
    rows = scattered(table, at, new.reshape((1, len(new), -1)), dtype=given.dtype)
    return np.moveaxis(rows.reshape(x.shape), 0, axis)


def _chosen(given: Operands, mask: Ref, a: Any, b: Any) -> Values:
    picks = given.integers(mask)
    return given.codes(a) & picks | given.codes(b) & ~picks


def _clamp(given: Operands, node: Node, low: Any, high: Any) -> Values:
    x = given.codes(node.args["self"])
    if isinstance(low, Ref) or isinstance(high, Ref) or given.dtype == "i4":
        x = x if low is None else np.maximum(x, given.codes(low))
        return x if high is None else np.minimum(x, given.codes(high))
    limits = np.iinfo(given.dtype)
    least = limits.min if low is None else int(given.codes(low))
    most = limits.max if high is None else int(given.codes(high))
    return np.clip(x, min(least, most), most)


def _extreme(given: Operands, node: Node, sign: int) -> Values:
    x, axes = given.codes(node.args["self"]), node.args.get("dim")
    axes = (axes,) if isinstance(axes, int) else axes or range(x.ndim)
    x = x if sign > 0 else -x
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = np.max(x, axis)
    return x if sign > 0 else -x


def _max_pool(given: Operands, node: Node, shape: tuple[int, ...]) -> Values:
    def pair(name: str, default: Any) -> tuple[int, int]:
        sizes = np.broadcast_to(node.args.get(name) or default, 2)
        return int(sizes[0]), int(sizes[1])

    kernel = pair("kernel_size", 1)
    stride, pad, gaps = pair("stride", kernel), pair("padding", 0), pair("dilation", 1)
    image = np.moveaxis(given.codes(node.args["self"]), -3, -1)
    spans = [(n - 1) * s + (k - 1) * g + 1 for n, s, k, g in zip(shape[-2:], stride, kernel, gaps)]
    widths = [(p, max(span - p - n, 0)) for p, span, n in zip(pad, spans, image.shape[-3:])]
    image = padded(image, widths=[*widths, (0, 0)], fill=LOWEST)[..., : spans[0], : spans[1], :]
    if gaps == (1, 1):
        return np.moveaxis(images.largest(image, kernel=kernel, stride=stride), -1, -3)
    windows = np.stack([pixels for *_, pixels in taps(image, kernel, stride, gaps)], -1)
    return np.moveaxis(np.max(windows, -1), -1, -3)


def _item(given: Operands, node: Node) -> Values:
    tuple_of, slot = node.args.values()
    maker = given.node(tuple_of)
    if maker.op in _MOVES:
        return _move(given, maker, slot)
    if slot == 0 and maker.op == "max_pool2d_with_indices":
        return _max_pool(given, maker, dims(node))
    if slot == 0 and maker.op in ("max", "min"):
        return _extreme(given, maker, 1 if maker.op == "max" else -1)
    raise no_proof(maker)


SELECTIONS: dict[str, Callable[[Operands, Node], Values]] = {
    **dict.fromkeys(_MOVES, _move),
    "getitem": _item,
    "full_like": lambda g, n: g.codes(n.args["fill_value"]),
    "index_select": partial(_by_index, _index_select),
    "gather": partial(_by_index, _gather),
    "index_put": partial(_by_index, _index_put),
    "index": partial(_by_index, lambda g, n: _picked(g, n, g.codes(n.args["self"]), n.args["indices"])),
    "embedding": partial(_by_index, lambda g, n: _picked(g, n, g.rows(n.args["weight"]), (n.args["indices"],))),
    "where": lambda g, n: _chosen(g, *n.args.values()),
    "masked_fill": lambda g, n: _chosen(g, n.args["mask"], n.args["value"], n.args["self"]),
    "relu": lambda g, n: _clamp(g, n, 0.0, None),
    "hardtanh": lambda g, n: _clamp(g, n, n.args.get("min_val", -1.0), n.args.get("max_val", 1.0)),
    "clamp": lambda g, n: _clamp(g, n, n.args.get("min"), n.args.get("max")),
    "maximum": lambda g, n: np.maximum(*map(g.codes, n.args.values())),
    "minimum": lambda g, n: np.minimum(*map(g.codes, n.args.values())),
    "amax": partial(_extreme, sign=1),
    "amin": partial(_extreme, sign=-1),
    "any": partial(_extreme, sign=-1),
    "all": partial(_extreme, sign=1),
    "max_pool2d": lambda g, n: _max_pool(g, n, dims(n)),
}  # fmt: skip
