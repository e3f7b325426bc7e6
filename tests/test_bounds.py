"""No element leaves its bounds. The reference model is the judge."""

import numpy as np
import pytest
from random_graphs import RandomGraph
from rare_graphs import RareGraph

from graphlint.native.worker import shared_worker
from graphlint.tosa import ops, reference
from graphlint.tosa.bounds import ranges
from graphlint.tosa.equality import obstacle_to_proof
from graphlint.tosa.probes import probes
from graphlint.tosa.windows import returning, scratch_graph


@pytest.mark.parametrize("generator", [RandomGraph, RareGraph])
def test_on_generated_graphs(generator):
    close = 0
    for graph in (generator(seed).mirror() for seed in range(100)):
        if any(node.args.get("output_unsigned") for node in graph.nodes):
            continue
        kinds = "int8", "int16", "int32"
        known = {n: ends for n, ends in ranges(graph) if n.inputs and n.dtype in kinds}
        watched = returning(graph, [node.name for node in known])
        runs = reference.run(watched, probes(graph, ["noise", "extremes"]), shared_worker())
        for outputs in filter(None, runs):
            for (node, (low, high)), values in zip(known.items(), outputs):
                assert ((low <= values) & (values <= high)).all(), node
                close += node.dtype == "int32" and bool((values == high).any())
    assert close > 20


def layer(weights, bias):
    editor = scratch_graph([(1, 2, 2, 2)], "int8")
    kernel = np.array(weights, "int8").reshape(-1, 1, 1, 2)
    sums = ops.convolve(editor, editor.mirror.nodes[0], kernel, bias=ops.constant(bias, "int32"))
    editor.set_output(0, ops.convert(editor, sums, "int8"))
    return editor.finish()


@pytest.mark.parametrize(("bias", "is_constant"), [(-383, True), (-382, False)])
def test_a_channel_is_constant_only_if_no_input_lifts_it(bias, is_constant):
    graph, pruned = layer([[1, 2], [1, -1]], [0, bias]), layer([[1, 2], [0, 0]], [0, -128])
    assert (obstacle_to_proof(graph, pruned) is None) == is_constant
