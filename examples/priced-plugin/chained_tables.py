"""A lookup table reads the result of another one.

Each takes a pass over the tensor. The fix looks the first table's entries up in the second.
"""

from collections.abc import Iterator, Sequence

from graphlint.plugin import (
    Context,
    Editor,
    Fault,
    Mirror,
    Node,
    add_operator,
    costly,
    fixer,
    offer,
    rule,
    values,
)


@rule("chained-tables", ["tosa"], cost=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "table"):
        if node.dtype == "int8" and graph.operand(node).op == "table":
            yield Fault("two tables run in a row", [node], fix="make them one", cycles=cycles)


@fixer("chained-tables")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [one_table])


def one_table(graph: Mirror, second: Node) -> Editor:
    editor, first = Editor(graph), graph.operand(second)
    entries = values(second.args["table"])[values(first.args["table"]).astype(int) + 128]
    both = add_operator(editor, "TABLE", [graph.operand(first)], second.shape, table=entries)
    editor.replace(second, both)
    return editor
