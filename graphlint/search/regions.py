"""The runs of large tensors that fill SRAM, and the ways to compute each in parts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Set

import networkx as nx

from ..analysis.state import constants
from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE
from ..rewrite.editor import Editor
from ..tosa import ops
from ..tosa.windows import is_wide
from .parts import Axis, Cut, operand_axes, result_axis

#: A tensor is large if it has this share of the elements of the largest.
_LARGE = 0.45
_SMALLER_SIZES = 2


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
    for island in _islands(mirror):
        is_new = all(set(island).isdisjoint(other) for other in found)
        found += [island] if is_new and not crowded.isdisjoint(island) else []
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


def _is_stored_wide(mirror: Mirror, node: Node) -> bool:
    """An int32 result that no rescale narrows on its way out, as Arm's passes leave between two sums."""
    is_result = is_wide(node) and node.op in ELEMENTWISE and node.op != "rescale"
    is_read_wide = any(is_wide(reader) for reader in mirror.users(node))
    return is_result and is_read_wide and node.name not in constants(mirror)


def _islands(mirror: Mirror) -> Iterator[list[str]]:
    """Each stored int32 result, from the narrow values that make it to those that it makes."""
    wide = (n for n in mirror.nodes if is_wide(n) and n.inputs and n.name not in constants(mirror))
    joined = nx.Graph([(node.name, user.name) for node in wide for user in mirror.users(node)])
    for names in nx.connected_components(joined):
        if any(_is_stored_wide(mirror, mirror[name]) for name in names):
            yield sorted(names, key=mirror.position.__getitem__)


def recomputed(mirror: Mirror, crowded: Set[str]) -> Editor:
    """A stored int32 result is computed again for each reader, so that only its operands stay alive."""
    editor = Editor(mirror)

    def again(value: Node) -> Node:
        is_cheap = is_wide(value) and value.op in (*ELEMENTWISE, "reshape")
        is_cheap &= value.op == "rescale" or value.name not in constants(mirror)
        return editor.copy(value, list(map(again, mirror.operands(value)))) if is_cheap else value

    for node in (mirror[name] for name in mirror.by_name if name in crowded):
        if _is_stored_wide(mirror, node) and not _follows_another(mirror, node):
            for reader in mirror.users(node)[1:]:
                editor.reroute(reader, node, again(node))
            # Vela schedules what makes the last operand first, and this one should wait.
            for reader in mirror.users(node):
                if reader.op == "add" and reader.inputs[1] == node.name:
                    args = editor[reader.name].args
                    editor.update(reader, args={**args, "operands": args["operands"][::-1]})
    return editor


def _follows_another(mirror: Mirror, node: Node) -> bool:
    """Along a chain of such results, the copies would multiply."""
    return any(is_wide(operand) and operand.op != "rescale" for operand in mirror.operands(node))


def cuts(mirror: Mirror, region: list[str]) -> Iterator[Cut]:
    """The ways to cut a region so that no part needs another's values."""
    seed = max((mirror[name] for name in region), key=lambda node: math.prod(ops.dims(node)))
    for axis in (axis for axis, size in enumerate(ops.dims(seed)) if size > 1):
        with contextlib.suppress(Declined):
            yield _spread(mirror, set(region), {seed.name: Axis(axis)})


def _spread(mirror: Mirror, region: set[str], cut: dict[str, Axis]) -> Cut:
    waiting, whole = list(cut), set()
    for name in waiting:
        node = mirror[name]
        wanted = list(zip(mirror.operands(node), operand_axes(mirror, node, cut[name])))
        readers = [u for u in mirror.users(node) if u.name in region and u.name not in cut]
        wanted += [(reader, result_axis(mirror, reader, node, cut[name])) for reader in readers]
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
