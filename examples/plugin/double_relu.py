"""A ReLU reads the result of another ReLU.

The second one changes nothing. The fix removes it.
"""

from collections.abc import Iterator, Sequence

from graphlint.plugin import Context, Editor, Fault, Mirror, fixer, rule


@rule("double-relu", ("export", "edge"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        if node.op == "relu" and graph.operand(node).op == "relu":
            yield Fault("this ReLU changes nothing", [node], fix="remove it")


@fixer("double-relu")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for fault in faults:
        (second,) = fault.nodes
        editor.replace(second, editor.mirror.operand(second))
