"""Our TOSA interpreter gives the reference model's bits, and is undefined where that is."""

import numpy as np
import pytest
from random_graphs import RandomGraph
from rare_graphs import RareGraph

from graphlint.errors import Declined
from graphlint.native.worker import shared_worker
from graphlint.tosa import interpreter, ops, reference
from graphlint.tosa.probes import KINDS, probes
from graphlint.tosa.semantics import OPERATORS
from graphlint.tosa.windows import scratch_graph


def as_bytes(outputs):
    return outputs and [values.tobytes() for values in outputs]


def test_generated_graphs_of_every_operator():
    seen = set()
    for graph in (kind(seed).mirror() for kind in (RandomGraph, RareGraph) for seed in range(250)):
        runs = probes(graph, (*KINDS[:2], "extremes"))
        wanted = reference.run(graph, runs, shared_worker())
        assert [as_bytes(interpreter.run(graph, inputs)) for inputs in runs] == list(
            map(as_bytes, wanted)
        )
        seen |= {node.target.removeprefix("tosa.") for node in graph.nodes if any(wanted)}
    assert set(OPERATORS) - seen == {"IDENTITY"}


def one(kind, dtype, **args):
    editor = scratch_graph([(1, 4)] * 2, dtype)
    editor.set_output(0, ops.operator(editor, kind, editor.mirror.nodes[:2], (1, 4), **args))
    return editor.finish()


@pytest.mark.parametrize(
    ("kind", "a", "b"),
    [
        ("ADD", 2**31 - 1, 1), ("SUB", -(2**31), 1), ("INTDIV", -(2**31), -1),
        ("LOGICAL_LEFT_SHIFT", 1, 32), ("LOGICAL_RIGHT_SHIFT", 1, -1),
    ],
)  # fmt: skip
def test_what_tosa_leaves_undefined_has_no_result(kind, a, b):
    graph, inputs = one(kind, "int32"), [np.full((1, 4), value, np.int32) for value in (a, b)]
    assert interpreter.run(graph, inputs) is None
    assert reference.run(graph, [inputs], shared_worker()) == [None]


@pytest.mark.parametrize("value", [2**14 - 1, 2**14, -(2**14), -(2**14) - 1])
def test_a_rescale_needs_an_operand_that_its_shift_has_room_for(value):
    editor = scratch_graph([(1, 4)], "int16")
    editor.set_output(0, ops.convert(editor, editor.mirror.nodes[0], "int32", shift=15))
    graph, inputs = editor.finish(), [np.full((1, 4), value, np.int16)]
    assert as_bytes(interpreter.run(graph, inputs)) == as_bytes(
        *reference.run(graph, [inputs], shared_worker())
    )


@pytest.mark.parametrize(
    ("value", "is_defined"), [(-129, True), (-128, False), (-1, False), (0, True)]
)
def test_a_table_is_undefined_only_where_it_is_too_steep(value, is_defined):
    editor = scratch_graph([(1, 4)], "int16")
    step = ops.constant([-30_000] * 256 + [30_000] * 257, "int16")
    editor.set_output(
        0, ops.operator(editor, "TABLE", editor.mirror.nodes, (1, 4), "int32", table=step)
    )
    graph, inputs = editor.finish(), [np.full((1, 4), value, np.int16)]
    (wanted,) = reference.run(graph, [inputs], shared_worker())
    assert bool(wanted) == is_defined and as_bytes(interpreter.run(graph, inputs)) == as_bytes(
        wanted
    )


def test_floats_are_declined():
    with pytest.raises(Declined, match="float32"):
        interpreter.run(one("ADD", "float32"), [np.ones((1, 4), np.float32)] * 2)
