"""Keep int32 values out of memory, so that Vela can fuse the rescales around them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphlint.analysis.functions import single_arguments
from graphlint.ir.mirror import Ref, plain_specs
from graphlint.native.worker import Worker
from graphlint.plugin import Context, Declined, Editor, Fault, Mirror, Node, Phase, fixer
from graphlint.rewrite import build
from graphlint.search.descent import attempts, improve
from graphlint.tosa import ops, reference
from graphlint.tosa.windows import is_wide

Places = Iterator[Iterable[Editor]]
_MIN_SHIFT = 2


@fixer("costly-rescale", phase=Phase.FUSION)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    assert context.oracle
    tables = partial(as_tables, context.oracle.worker)
    improve(editor, context, _unshared_accumulators, _early_reshapes, tables, _smaller_scales)


def _unshared_accumulators(mirror: Mirror) -> Places:
    """An int32 result with two readers goes through memory. Computing it twice is cheaper."""

    def unshare(node: Node) -> Editor:
        editor = Editor(mirror)
        for reader in (user for user in mirror.users(node) if user.op == "rescale"):
            editor.replace(reader, editor.copy(reader, [_own_copy(editor, node)]))
        return editor

    for node in mirror.nodes:
        if is_wide(node) and node.inputs and len(mirror.users(node)) > 1:
            yield attempts(unshare, [node])


def _early_reshapes(mirror: Mirror) -> Places:
    """A reshape between a widening rescale and its reader keeps Vela from fusing the two."""
    for node in mirror.nodes:
        widened = mirror.operand(node) if node.op == "reshape" and is_wide(node) else None
        if (
            widened
            and widened.op == "rescale"
            and not widened.args["per_channel"]
            and len(widened.inputs) == 1
        ):
            editor = Editor(mirror)
            narrow = build.reshape(editor, mirror.operand(widened), ops.dims(node))
            editor.replace(node, editor.copy(widened, [narrow], node.shape))
            yield [editor]


def _own_copy(editor: Editor, node: Node) -> Node:
    operands = editor.mirror.operands(node)
    widened = [editor.copy(o) if o.op == "rescale" and is_wide(o) else o for o in operands]
    return editor.copy(node, widened)


def _smaller_scales(mirror: Mirror) -> Places:
    """A power of two that both operands of a sum share can move into the rescale after it."""

    def divide(result: Node) -> Editor | None:
        total = mirror.operand(result)
        powers = [ops.widening_shift(mirror, operand) for operand in mirror.operands(total)]
        common = min(power or 0 for power in powers)
        shift = ops.array(result.args["shift"]).astype(int) - common
        if (
            not common
            or shift.min() < _MIN_SHIFT
            or result.args["rounding_mode"] != ops.SINGLE_ROUND
        ):
            return None
        editor = Editor(mirror)
        smaller = [
            editor.copy(node, shift=ops.constant(ops.array(node.args["shift"]) + common, "int8"))
            for node in mirror.operands(total)
        ]
        scaled = editor.copy(
            result, [editor.copy(total, smaller)], shift=ops.constant(shift, "int8")
        )
        editor.replace(result, scaled)
        return editor

    for node in mirror.nodes:
        if node.op == "rescale" and mirror.operand(node).op in ("add", "sub"):
            yield attempts(divide, [node])


def as_tables(worker: Worker, mirror: Mirror) -> Places:
    """Any elementwise function of one int8 value is a table, which its producer applies for free."""
    argument_of = single_arguments(mirror)
    ends = [
        node
        for node in mirror.nodes
        if node.name in argument_of and node.dtype == "int8"
        and mirror.operand(node) is not argument_of[node.name]
        and not _leads_to_a_longer_table(mirror, node, argument_of)
    ]  # fmt: skip
    if not ends:
        return
    try:
        entries = _tabulate(mirror, ends, argument_of, worker)
    except Declined:
        return
    for end, table in zip(ends, entries):
        editor = Editor(mirror)
        lookup = ops.operator(
            editor,
            "TABLE",
            [argument_of[end.name]],
            ops.dims(end),
            table=ops.constant(table.ravel()),
        )
        editor.replace(end, lookup)
        yield [editor]


def _leads_to_a_longer_table(mirror: Mirror, node: Node, argument_of: dict[str, Node]) -> bool:
    waiting = [node]
    while waiting:
        value = waiting.pop()
        if value.name in mirror.returned or any(
            u.name not in argument_of for u in mirror.users(value)
        ):
            return False
        waiting += [user for user in mirror.users(value) if user.dtype != "int8"]
    return True


def _tabulate(
    mirror: Mirror, ends: list[Node], argument_of: dict[str, Node], worker: Worker
) -> list[ops.Array]:
    """Run the functions themselves on all 256 values."""
    needed = {node.name for node in ends}
    arguments = {argument_of[node.name].name for node in ends}
    nodes: list[Node] = []
    for node in reversed(mirror.nodes):
        if node.name not in needed:
            continue
        line = (*[1] * (len(ops.dims(node)) - 1), 256)
        if node.name in arguments:
            nodes.append(Node(node.name, "input", shape=line, dtype="int8"))
        else:
            nodes.append(replace(node, shape=line) if node.name in argument_of else node)
            needed.update(node.inputs)
    nodes.reverse()
    inputs = [node for node in nodes if node.op == "input"]
    outputs = tuple(Ref(node.name) for node in ends)
    functions = replace(
        mirror, nodes=nodes, input_specs=plain_specs(inputs), outputs=outputs, origin=None
    )
    every_value = [np.arange(-128, 128, dtype=np.int8).reshape(ops.dims(node)) for node in inputs]
    (tables,) = reference.run(functions, [every_value], worker)
    if tables is None:
        raise Declined("a function is undefined for some input")
    return tables
