"""Computing a run of large tensors in parts: attention per head or by query rows, an MLP by rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Set
from fractions import Fraction
from itertools import pairwise

import networkx as nx

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from ..rewrite import build
from ..rewrite.editor import Editor
from ..tosa import convolutions, ops
from ..tosa.windows import is_wide

#: A tensor is large if it has this share of the elements of the largest.
_LARGE = 0.45
_SMALLER_SIZES = 2
_WINDOWED = "conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d"
#: For each node of a region, the axis of its result along which it is cut.
Cut = Mapping[str, int]


def regions(mirror: Mirror, crowded: Set[str]) -> list[list[str]]:
    """The regions that touch a crowded layer and can be cut, those of the largest tensors first.

    Smaller tensors can make the peak too, where many are alive or they are wide.
    """
    sizes = {n.name: math.prod(ops.dims(n)) for n in mirror.nodes if n.inputs}
    large = _LARGE * max(sizes.values(), default=0)
    smaller = {size for name in crowded if 1 < (size := sizes.get(name, 0)) < large}
    found: list[list[str]] = []
    for least in (large, *sorted(smaller, reverse=True)[:_SMALLER_SIZES]):
        for region in _runs(mirror, sizes, least):
            is_new = all(set(region).isdisjoint(other) for other in found)
            if is_new and not crowded.isdisjoint(region) and any(cuts(mirror, region)):
                found.append(region)
    return sorted(found, key=lambda names: mirror.position[names[0]])


def _runs(mirror: Mirror, sizes: Mapping[str, int], least: float) -> Iterator[list[str]]:
    """Each run of large tensors, with the operators that read them and all that lies in between."""
    flow = nx.DiGraph([(source, n.name) for n in mirror.nodes for source in n.inputs])
    # Every part reads a scalar whole, so it stays outside.
    held = {n for n, size in sizes.items() if size >= least or (is_wide(mirror[n]) and size > 1)}
    joined = nx.Graph([(a, b) for a, b in flow.edges if a in held])
    for run in nx.connected_components(joined):
        if any(sizes[name] >= least for name in run):
            after = {name for layer in nx.bfs_layers(flow, list(run)) for name in layer}
            before = nx.bfs_layers(flow.reverse(copy=False), list(run))
            region = after.intersection(name for layer in before for name in layer)
            yield sorted(region, key=mirror.position.__getitem__)


def cuts(mirror: Mirror, region: list[str]) -> Iterator[Cut]:
    """The ways to cut a region so that no part needs another's values."""
    seed = max((mirror[name] for name in region), key=lambda node: math.prod(ops.dims(node)))
    for axis in (axis for axis, size in enumerate(ops.dims(seed)) if size > 1):
        with contextlib.suppress(Declined):
            yield _spread(mirror, set(region), {seed.name: axis})


def _spread(mirror: Mirror, region: set[str], cut: dict[str, int]) -> Cut:
    waiting, whole = list(cut), set()
    for name in waiting:
        node = mirror[name]
        wanted = list(zip(mirror.operands(node), _operand_axes(mirror, node, cut[name])))
        readers = [u for u in mirror.users(node) if u.name in region and u.name not in cut]
        wanted += [(reader, _result_axis(mirror, reader, node, cut[name])) for reader in readers]
        for other, axis in (pair for pair in wanted if pair[0].name in region):
            if axis is None and other.op == "rescale" and region.isdisjoint(other.inputs):
                # Such as a bias that is broadcast: each part widens it anew.
                whole.add(other.name)
                continue
            if axis is None or cut.get(other.name, axis) != axis:
                raise Declined("the parts depend on each other")
            waiting += [other.name] if other.name not in cut else []
            cut[other.name] = axis
    if cut.keys() != region - whole:
        raise Declined("the region is not connected")
    return cut


def _result_axis(mirror: Mirror, reader: Node, value: Node, axis: int) -> int | None:
    for candidate in (at for at, size in enumerate(ops.dims(reader)) if size > 1):
        with contextlib.suppress(Declined):
            if _operand_axes(mirror, reader, candidate)[reader.inputs.index(value.name)] == axis:
                return candidate
    return None


def _operand_axes(mirror: Mirror, node: Node, axis: int) -> list[int | None]:
    """Where each operand is cut if the result is cut along `axis`. None stands for all of it."""
    shapes, shape = [ops.dims(operand) for operand in mirror.operands(node)], ops.dims(node)
    is_depth = axis == len(shape) - 1
    if len(shapes) != len(node.args.get("operands", ())):
        raise Declined("a parameter is computed")
    if node.op == "reshape":
        for at, size in enumerate(shapes[0]):
            if size > 1 and math.prod(shapes[0][:at]) == math.prod(shape[:axis]):
                return [at]
    elif node.op == "permute":
        return [node.args["perms"][axis]]
    elif node.op == "matmul":
        return [axis if axis != 2 else None, axis if axis != 1 else None]
    elif node.op in TOSA_REDUCTIONS:
        return [axis]
    elif node.op in _WINDOWED:
        if axis == 0 or (node.op.endswith("pool2d") if is_depth else _is_pointwise(node, axis)):
            return [axis]
    elif node.op in ("slice", "pad", "cat") and all(s[axis] == shape[axis] for s in shapes):
        return [axis] * len(shapes)
    elif node.op in (*ELEMENTWISE, "rescale", "table") and not (
        is_depth and node.args.get("per_channel")
    ):
        return [axis if len(s) == len(shape) and s[axis] > 1 else None for s in shapes]
    raise Declined(f"{node.op} cannot be cut there")


def _is_pointwise(node: Node, axis: int) -> bool:
    kernel = node.args["kernel"] if "kernel" in node.args else convolutions.kernel_size(node)
    padding = node.args["pad"][2 * axis - 2 : 2 * axis]
    return kernel[axis - 1] == node.args["stride"][axis - 1] == 1 and not any(padding)


def finest(mirror: Mirror, cut: Cut) -> int:
    """The most parts that every tensor can be cut into."""
    sizes = [ops.dims(mirror[name])[axis] for name, axis in cut.items()]
    for name, axis in cut.items():
        read = zip(mirror.operands(mirror[name]), _operand_axes(mirror, mirror[name], axis))
        sizes += [ops.dims(value)[at] for value, at in read if at is not None]
    return math.gcd(*sizes)


def in_parts(mirror: Mirror, cut: Cut, parts: int, family: str | None) -> Mirror:
    editor, units = Editor(mirror), finest(mirror, cut)
    nodes = [node for node in mirror.nodes if node.name in cut]
    borders = [Fraction(units * index // parts, units) for index in range(parts + 1)]
    made = [_one_part(editor, nodes, cut, start, end, family) for start, end in pairwise(borders)]
    for node in nodes:
        if node.name in mirror.returned or any(u.name not in cut for u in mirror.users(node)):
            editor.replace(node, ops.concat(editor, [m[node.name] for m in made], cut[node.name]))
    return editor.finish()


def _one_part(
    editor: Editor, nodes: list[Node], cut: Cut, start: Fraction, end: Fraction, family: str | None
) -> dict[str, Node]:
    mirror = editor.mirror
    made: dict[str, Node] = {}

    def piece(value: Node, axis: int | None) -> Node:
        # Vela fuses a widening into its reader only if it has no other.
        if value.name not in made and axis is None and value.op == "rescale" and is_wide(value):
            return editor.copy(value, mirror.operands(value), ops.dims(value))
        if axis is None or value.name in made:
            return made.get(value.name, value)
        first, last = (int(border * ops.dims(value)[axis]) for border in (start, end))
        if value.op == "const":
            kept = ops.array(value.args["value"]).take(range(first, last), axis)
            return ops.const_node(editor, ops.constant(kept), value)
        return ops.narrow(editor, value, axis, first, last - first)

    for node in nodes:
        axis, shape = cut[node.name], ops.dims(node)
        shape = ops.with_size(shape, axis, int(shape[axis] * (end - start)))
        operands = list(map(piece, mirror.operands(node), _operand_axes(mirror, node, axis)))
        if node.op == "matmul" and family == "u55":
            # Vela miscompiles a MatMul of a slice there.
            operands = [ops.solid_copy(editor, x) if x.op == "slice" else x for x in operands]
        if node.op == "reshape":
            made[node.name] = build.reshape(editor, operands[0], shape)
        else:
            size = {"size": shape} if node.op == "slice" else {}
            made[node.name] = editor.copy(node, operands, shape, **size)
    return made
