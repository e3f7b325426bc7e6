"""Computing a run of image layers in bands of rows. Rows that two bands need are computed twice."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE
from ..rewrite.editor import Editor
from ..tosa import convolutions, ops
from ..tosa.windows import is_wide

_WINDOWED = "conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d"
_BY_PIXEL = (*ELEMENTWISE, "rescale", "table")
#: The first row, and the one after the last.
Rows = tuple[int, int]


def _is_bandable(mirror: Mirror, node: Node) -> bool:
    images = [node, *mirror.operands(node)]
    if any(len(ops.dims(image)) != 4 for image in images) or ops.dims(node)[1] == 1:
        return False
    if node.op in (*_WINDOWED, "pad"):
        return len(node.inputs) == 1
    is_rowwise = node.op in _BY_PIXEL or (node.op == "cat" and node.args["axis"] != 1)
    return is_rowwise and len(node.inputs) == len(node.args["operands"])


def runs(mirror: Mirror, crowded: Collection[str]) -> Iterator[list[Node]]:
    """Layers whose results nothing else reads but the last one's, from the shortest run that helps."""
    needed = {name for name in crowded if name in mirror.by_name}
    needed = {name for name in needed if _is_bandable(mirror, mirror[name])}
    first = max(map(mirror.position.__getitem__, needed), default=len(mirror.nodes))
    for end in mirror.nodes[first:]:
        if is_wide(end) or not end.inputs or not _is_bandable(mirror, end):
            continue
        run = {end}
        for node in reversed(mirror.nodes[: mirror.position[end.name]]):
            readers = set(mirror.users(node))
            is_inner = readers and readers <= run and node.name not in mirror.returned
            run |= {node} if is_inner and node.inputs and _is_bandable(mirror, node) else set()
        if not needed.isdisjoint(node.name for node in run):
            yield [node for node in mirror.nodes if node in run]


def in_bands(mirror: Mirror, run: list[Node], count: int) -> Mirror:
    editor, height = Editor(mirror), ops.dims(run[-1])[1]
    if count > height:
        raise Declined("there are too few rows")
    borders = [height * index // count for index in range(count + 1)]
    bands = [_band(editor, run, rows) for rows in pairwise(borders)]
    editor.replace(run[-1], ops.concat(editor, bands, 1))
    return editor.finish()


def _reach(node: Node, rows: Rows) -> Rows:
    """The operand's rows behind some of the result's. They may lie in the padding."""
    if node.op == "pad":
        return rows[0] - node.args["padding"][2], rows[1] - node.args["padding"][2]
    if node.op not in _WINDOWED:
        return rows
    taps = (node.args.get("kernel") or convolutions.kernel_size(node))[0]
    extent = (taps - 1) * node.args.get("dilation", (1,))[0] + 1
    first, last = (
        row * node.args["stride"][0] - node.args["pad"][0] for row in (rows[0], rows[1] - 1)
    )
    return first, last + extent


def _read(node: Node, operand: Node, rows: Rows) -> Rows:
    height = ops.dims(operand)[1]
    if height == 1 and node.op in _BY_PIXEL:
        return 0, 1
    first, end = _reach(node, rows)
    if max(first, 0) >= min(end, height):
        raise Declined("a band reads only padding")
    return max(first, 0), min(end, height)


def _band(editor: Editor, run: list[Node], rows: Rows) -> Node:
    mirror, spans = editor.mirror, {run[-1]: rows}
    for node in reversed(run):
        for operand in mirror.operands(node):
            first, end = _read(node, operand, spans[node])
            known = spans.get(operand, (first, end))
            spans[operand] = min(first, known[0]), max(end, known[1])
    made: dict[Node, Node] = {}

    def piece(node: Node, operand: Node) -> Node:
        first, end = _read(node, operand, spans[node])
        start = first - (spans[operand][0] if operand in made else 0)
        return ops.narrow(editor, made.get(operand, operand), 1, start, end - first)

    for node in run:
        first, end = _reach(node, spans[node])
        overhang = max(-first, 0), max(end - ops.dims(mirror.operand(node))[1], 0)
        changes = {}
        if node.op == "pad":
            changes["padding"] = (*node.args["padding"][:2], *overhang, *node.args["padding"][4:])
        elif node.op in _WINDOWED:
            changes["pad"] = (*overhang, *node.args["pad"][2:])
        shape = ops.with_size(ops.dims(node), 1, spans[node][1] - spans[node][0])
        operands = [piece(node, operand) for operand in mirror.operands(node)]
        made[node] = editor.copy(node, operands, shape, **changes)
    return made[run[-1]]
