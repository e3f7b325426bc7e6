"""A large graph runs on the reference model in stretches, which changes no result."""

import numpy as np
import pytest
import tosa_reference_model
from random_graphs import RandomGraph

from graphlint.formats.tosa_writer import tosa_bytes
from graphlint.native.worker import shared_worker
from graphlint.tosa import ops, reference, stretches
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


def test_an_accumulator_may_be_returned_and_read_in_a_later_stretch(monkeypatch):
    monkeypatch.setattr(stretches, "MAX_ELEMENTS", 1)
    editor = scratch_graph([(4, 4)] * 2, "int8")
    wide = ops.convert(editor, ops.solid_copy(editor, editor.mirror.nodes[0]), "int32")
    editor.set_output(0, wide)
    editor.set_output(1, ops.convert(editor, wide, "int8"))
    (inputs, *_) = probes(graph := editor.finish())
    (results,) = reference.run(graph, [inputs], shared_worker())
    assert all(np.array_equal(result, inputs[0]) for result in results)
