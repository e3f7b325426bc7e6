"""The proof runs only what was edited, and a large graph runs in stretches. Neither changes a result."""

import numpy as np
import pytest
import tosa_reference_model
from random_graphs import RandomGraph

from graphlint.errors import Declined
from graphlint.formats.tosa_writer import tosa_bytes
from graphlint.ir import shelf
from graphlint.native.worker import Worker, shared_worker
from graphlint.rewrite import build
from graphlint.rewrite.editor import Editor
from graphlint.tosa import ops, reference, stretches
from graphlint.tosa.equality import probed, prove_equal
from graphlint.tosa.probes import probes
from graphlint.tosa.windows import scratch_graph


def at_once(graph):
    runs = (tosa_reference_model.run(tosa_bytes(graph), inputs) for inputs in probes(graph))
    valid = tosa_reference_model.GraphStatus.TOSA_VALID
    return [[o.tobytes() for o in outputs] for outputs, status in runs if status == valid]


@pytest.mark.parametrize("most", [1, 2000])
def test_stretches_give_the_bits_of_the_whole(monkeypatch, most):
    monkeypatch.setattr(stretches, "MAX_ELEMENTS", most)
    for graph in (RandomGraph(seed).mirror() for seed in range(40)):
        results = filter(None, reference.run(graph, probes(graph), shared_worker()))
        assert [[o.tobytes() for o in outputs] for outputs in results] == at_once(graph)


def with_table(graph, node, entries):
    """The node's readers get it through a table, with no word of that to the proof."""
    editor = Editor(graph)
    table = ops.operator(editor, "TABLE", [node], node.shape, table=ops.constant(entries, "int8"))
    for reader in graph.users(node):
        editor.reroute(reader, node, table)
    return editor.finish()


def test_an_edit_anywhere_is_judged_as_the_whole_graphs_are():
    same, turned = range(-128, 128), range(127, -129, -1)
    refused = 0
    for graph in (RandomGraph(seed).mirror() for seed in range(40)):
        if not (wanted := at_once(graph)):
            continue
        probed(graph, shared_worker())
        for node in (n for n in graph.nodes if n.dtype == "int8" and graph.users(n)):
            prove_equal(graph, right := with_table(graph, node, same), shared_worker())
            assert [
                [o.tobytes() for o in out] for _, out in probed(right, shared_worker())
            ] == wanted
            if at_once(wrong := with_table(graph, node, turned)) != wanted:
                refused += 1
                with pytest.raises(Declined):
                    prove_equal(graph, wrong, shared_worker())
    assert refused > 50


def chain(length):
    editor = scratch_graph([(1, 1, 4, 4)], "int8")
    value = editor.mirror.nodes[0]
    for _ in range(length):
        value = ops.operator(editor, "REVERSE", [value], value.shape, axis=3)
    editor.set_output(0, value)
    return editor.finish()


def test_an_edit_may_be_undone_behind_an_untouched_operator():
    graph, turned = chain(4), range(127, -129, -1)
    edited = with_table(graph, graph.nodes[1], turned)
    prove_equal(graph, with_table(edited, edited[graph.nodes[3].name], turned), shared_worker())


def test_what_follows_an_edit_is_not_run_again():
    class Counting(Worker):
        largest = 0

        def call(self, job, tosa, *args):
            self.largest = max(self.largest, len(tosa))
            return shared_worker().call(job, tosa, *args)

    graph, worker = chain(100), Counting()
    probed(graph, shared_worker())
    prove_equal(graph, edited := with_table(graph, graph.nodes[1], range(-128, 128)), worker)
    assert all(np.array_equal(i[0], o[0]) for i, o in probed(edited, worker))
    assert 0 < worker.largest < len(tosa_bytes(graph)) / 5


def test_an_operand_of_another_shape_is_no_equal_operand():
    editor = scratch_graph([(4, 4), (4,)], "int8")
    x, y = editor.mirror.nodes
    column = build.reshape(editor, y, (4, 1))
    editor.set_output(0, ops.operator(editor, "BITWISE_XOR", [x, column], (4, 4)))
    editor = Editor(graph := editor.finish())
    editor.replace(column, build.reshape(editor, y, (1, 4)))
    with pytest.raises(Declined):
        prove_equal(graph, editor.finish(), shared_worker())


def test_an_accumulator_may_be_returned_and_read_in_a_later_stretch(monkeypatch):
    monkeypatch.setattr(stretches, "MAX_ELEMENTS", 1)
    editor = scratch_graph([(4, 4)] * 2, "int8")
    wide = ops.convert(editor, ops.solid_copy(editor, editor.mirror.nodes[0]), "int32")
    editor.set_output(0, wide)
    editor.set_output(1, ops.convert(editor, wide, "int8"))
    (inputs, *_) = probes(graph := editor.finish())
    (results,) = reference.run(graph, [inputs], shared_worker())
    assert all(np.array_equal(result, inputs[0]) for result in results)


def test_tensors_come_off_the_shelf_as_arrays(monkeypatch):
    monkeypatch.setattr(stretches, "MAX_ELEMENTS", 1)
    monkeypatch.setattr(shelf, "MIN_BYTES", 1)
    probed(graph := chain(4), shared_worker())
    editor = Editor(graph)
    editor.replace(graph.nodes[2], graph.nodes[0])
    prove_equal(graph, edited := editor.finish(), shared_worker())
    assert all(i[0].tobytes() == o[0].tobytes() for i, o in probed(edited, shared_worker()))
