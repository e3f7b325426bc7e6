"""Put a missed operator between Q/DQ nodes."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.shuffle import Step
from graphlint.ir.grid import Grid
from graphlint.ir.operators import is_in_place
from graphlint.ir.sizes import Shape
from graphlint.plugin import Context, Declined, Editor, Fault, Node, fixer
from graphlint.rewrite import build


@fixer("float-island", safety="safe where the results stay bit-identical")
def fix(editor: Editor, faults: Sequence[Fault[Grid | None]], context: Context) -> None:
    for fault in faults:
        (node,), grid = fault.nodes, fault.plan
        editor.mark(node, arm=True)
        if grid and node.op == "max_pool1d":
            _pool_as_image(editor, node, grid)
        elif grid:
            for result in editor.mirror.users(node) if node.shape is None else [node]:
                _quantize(editor, result, grid)


def _pool_as_image(editor: Editor, node: Node, grid: Grid) -> None:
    def reshaped(value: Node, shape: Shape) -> Node:
        return build.take_steps(editor, value, [Step(shape)], node)

    def as_image(line: Node) -> Shape:
        *outer, length = line.shape or ()
        return *(1, *outer)[-2:], 1, length

    line, kernel = editor.mirror.operand(node), node.args["kernel_size"]
    args = {
        "self": build.rounded(editor, reshaped(line, as_image(line)), grid),
        "kernel_size": (1, *kernel),
        "stride": (1, *(node.args.get("stride") or kernel)),
        "padding": (0, *node.args.get("padding", (0,))),
    }
    pooled = build.call(editor, "aten.max_pool2d.default", args, as_image(node), node)
    result = reshaped(build.rounded(editor, pooled, grid), node.shape or ())
    editor.replace(node, result)
    build.round_for_readers(editor, node, grid, instead=result)


def _quantize(editor: Editor, node: Node, grid: Grid) -> None:
    graph, result = editor.mirror, node
    if is_in_place(node):
        if len(graph.users(graph.operand(node))) > 1:
            raise Declined(f"something else reads what {node.op} overwrites")
        result = build.call(
            editor, node.target.replace("_.", "."), dict(node.args), node.shape, node
        )
        editor.replace(node, result)
    else:
        editor.mark(node, arm=True)
    build.round_for_readers(editor, node, grid, instead=result)
