"""A TOSA rewrite is proved for all inputs, or else tested on probes."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import rewrite_proofs
from random_graphs import RandomGraph
from rare_graphs import RareGraph
from rewrites import bits

from graphlint.errors import Declined
from graphlint.ir import shelf
from graphlint.native.worker import Worker, shared_worker
from graphlint.rewrite import build
from graphlint.rewrite.editor import Editor
from graphlint.toolchain.verify.rewrites import Rewrites
from graphlint.tosa import interpreter, ops, reference
from graphlint.tosa.equality import require_equal
from graphlint.tosa.probes import probes
from graphlint.tosa.windows import part, scratch_graph
from graphlint.vela.streams import Verdict

SAME, TURNED = range(-128, 128), range(127, -129, -1)


def with_table(graph, node, entries):
    """The node's readers get it through a table, with no word of that to the proof."""
    editor = Editor(graph)
    table = ops.operator(editor, "TABLE", [node], node.shape, table=ops.constant(entries, "int8"))
    for reader in graph.users(node):
        editor.reroute(reader, node, table)
    return editor.finish()


def test_an_edit_anywhere_is_judged_as_the_reference_model_does():
    refused = 0
    for graph in (RandomGraph(seed).mirror() for seed in range(40)):
        if not any(wanted := bits(graph)):
            continue
        for node in (n for n in graph.nodes if n.dtype == "int8" and graph.users(n)):
            assert require_equal(graph, with_table(graph, node, SAME), shared_worker()) is None
            if bits(wrong := with_table(graph, node, TURNED)) != wanted:
                refused += 1
                with pytest.raises(Declined):
                    require_equal(graph, wrong, shared_worker())
    assert refused > 50


def test_generated_rewrites_are_proved_and_no_wrong_one_is():
    outcomes = [outcome for seed in range(15) for outcome in rewrite_proofs.outcomes(seed)]
    ours = [outcome[1:] for outcome in outcomes if outcome[0] != "changed"]
    assert set(ours) == {(True, True)} and len(ours) > 40
    changed = Counter(outcome[1:] for outcome in outcomes if outcome[0] == "changed")
    assert changed[False, False] > 25 and not changed[False, True]


def chain(length, dtype="int8"):
    editor = scratch_graph([(1, 1, 4, 4)], dtype)
    value = editor.mirror.nodes[0]
    for _ in range(length):
        value = ops.operator(editor, "REVERSE", [value], value.shape, axis=3)
    editor.set_output(0, value)
    return editor.finish()


def shortened(graph, by):
    editor = Editor(graph)
    editor.replace(graph.nodes[by], graph.nodes[0])
    return editor.finish()


def test_an_edit_may_be_undone_behind_an_untouched_operator():
    edited = with_table(graph := chain(4), graph.nodes[1], TURNED)
    undone = with_table(edited, edited[graph.nodes[3].name], TURNED)
    assert require_equal(graph, undone, shared_worker()) is None


def test_the_reference_model_runs_nothing_for_a_proof():
    class Listing(Worker):
        def call(self, job, *args):
            jobs.append(job)
            return shared_worker().call(job, *args)

    jobs, graph = [], chain(4)
    assert require_equal(graph, shortened(graph, 2), Listing()) is None
    assert not jobs


def test_each_wrong_entry_of_a_table_is_found():
    graph = chain(2)
    for at in range(256):
        wrong = with_table(graph, graph.nodes[1], np.arange(-128, 128) ^ (np.arange(256) == at))
        with pytest.raises(Declined, match=r"differs|other bits"):
            require_equal(graph, wrong, shared_worker())


def test_floats_are_tested_on_the_reference_model():
    graph = chain(4, "float32")
    assert "float32" in require_equal(graph, shortened(graph, 2), shared_worker())
    with pytest.raises(Declined, match="would get other bits"):
        require_equal(graph, shortened(graph, 1), shared_worker())


def test_equal_values_in_a_type_that_tosa_forbids_are_refused():
    editor = Editor(graph := chain(2))
    value = graph.nodes[1]
    narrow = ops.operator(editor, "REDUCE_SUM", [value], value.shape, axis=0)
    editor.reroute(graph.nodes[2], value, narrow)
    with pytest.raises(Declined, match="Invalid TOSA graph"):
        Rewrites(shared_worker()).require_equal(graph, editor.finish(), None)


def test_an_operand_of_another_shape_is_no_equal_operand():
    editor = scratch_graph([(4, 4), (4,)], "int8")
    x, y = editor.mirror.nodes
    column = build.reshape(editor, y, (4, 1))
    editor.set_output(0, ops.operator(editor, "BITWISE_XOR", [x, column], (4, 4)))
    editor = Editor(graph := editor.finish())
    editor.replace(column, build.reshape(editor, y, (1, 4)))
    with pytest.raises(Declined):
        require_equal(graph, editor.finish(), shared_worker())


def test_tensors_come_off_the_shelf_as_arrays(monkeypatch):
    monkeypatch.setattr(shelf, "MIN_BYTES", 1)
    graph = chain(4)
    assert require_equal(graph, shortened(graph, 2), shared_worker()) is None
    with pytest.raises(Declined):
        require_equal(graph, shortened(graph, 1), shared_worker())


@pytest.mark.parametrize(("dtype", "is_proved"), [("int8", True), ("float32", False)])
def test_a_stream_is_proved_only_if_each_fix_before_it_is(dtype, is_proved):
    rewrites, first = Rewrites(shared_worker()), chain(6, dtype)
    rewrites.require_equal(first, second := shortened(first, 2), None)
    rewrites.require_equal(second, third := shortened(second, 2), None)
    verdict = rewrites.fixed(first, third).joined(Verdict())
    assert verdict.is_right and verdict.is_proved == is_proved
    assert rewrites.fixed(first, first).is_proved
    assert not rewrites.fixed(first, shortened(first, 1)).is_proved
    assert rewrites.fixed(first, third).joined(Verdict("off by one")).wrong


def nudged(node, chance):
    """The node with one attribute or zero point changed, in each way."""
    for key, value in node.args.items():
        if key != "operands" and isinstance(value, tuple) and value:
            at = chance.randrange(len(value))
            yield key, (*value[:at], value[at] + chance.choice([-1, 1]), *value[at + 1 :])
        elif key.endswith("zp") and value.dtype != "int48":
            yield key, ops.constant(ops.array(value) // 2 + 1)
        elif key == "axis":
            yield key, value - 1


def test_the_interpreter_runs_nothing_that_the_reference_model_calls_invalid():
    # The reference model would start a debugger for each invalid graph.
    worker, tried, refused = Worker(PATH=""), Counter(), 0
    for seed in range(200):
        graph, chance = (RandomGraph, RareGraph)[seed % 2](seed).mirror(), random.Random(seed)
        for node in (node for node in graph.nodes if node.inputs):
            for key, value in nudged(node, chance):
                tried[kind := (node.op, graph.operand(node).dtype, key)] += 1
                if tried[kind] > 2:
                    continue
                new = replace(node, args={**node.args, key: value})
                piece = part(
                    replace(graph, nodes=[new if n is node else n for n in graph.nodes]), [new]
                )
                (inputs,) = probes(piece, ["faint"])
                try:
                    reference.require_valid(piece, worker)
                    is_run = interpreter.run(piece, inputs) is not None
                except Declined:
                    refused += 1
                    continue
                assert not is_run or reference.outputs(piece, worker, inputs), (seed, kind)
    worker.close()
    assert refused > 50
