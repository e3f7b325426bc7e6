"""The search for the operators that a tool fails on."""

import pytest

from graphlint.tosa import ops
from graphlint.tosa.culprits import culprits, repeats
from graphlint.tosa.windows import scratch_graph


def chain(length):
    editor = scratch_graph([(1, 1, 1, 4)], "int8")
    value = editor.mirror.nodes[0]
    for _ in range(length):
        value = ops.solid_copy(editor, value)
    editor.set_output(0, value)
    return editor.finish()


@pytest.mark.parametrize(
    ("faults", "length"),
    [
        ([(0,)], 1),
        ([(299,)], 300),
        ([(148, 151)], 152),
        ([(10, 200)], 201),
        ([(10, 200), (250,)], 201),
        ([(40,), (41, 290)], 41),
    ],
)
def test_the_shortest_failing_prefix_of_a_long_graph(faults, length):
    graph = chain(300)
    names = [node.name for node in graph.nodes if node.inputs]

    def fails(piece):
        inside = {node.name for node in piece.nodes if node.inputs}
        return any(all(names[at] in inside for at in fault) for fault in faults)

    prefix, few = culprits(graph, fails)
    assert len(prefix) == length
    assert [node.name for node in few] == names[faults[0][0] : length]


def test_repeats_are_wired_alike_and_do_not_overlap():
    graph = chain(7)
    operators = [node for node in graph.nodes if node.inputs]
    assert list(repeats(graph, operators[1:3])) == [operators[3:5], operators[5:7]]
