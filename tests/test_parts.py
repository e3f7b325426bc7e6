"""Parts and bands compute what the whole does, on the reference model."""

import pytest
from random_graphs import RandomGraph
from rewrites import assert_proved_alike

from graphlint.errors import Declined
from graphlint.search import bands, parts, regions


def in_bands(graph):
    for run in bands.runs(graph, [node.name for node in graph.nodes[: len(graph.nodes) // 2]]):
        yield lambda run=run: bands.in_bands(graph, run, 3)


def in_parts(graph):
    found = regions.regions(graph, graph.by_name.keys())
    for cut in (cut for region in found for cut in regions.cuts(graph, region)):
        if parts.finest(graph, cut) > 1:
            yield lambda cut=cut: parts.in_parts(graph, cut, 2, "u55").finish()


@pytest.mark.parametrize("ways", [in_bands, in_parts])
def test_on_generated_graphs(ways):
    proved = 0
    for graph in (RandomGraph(seed).mirror() for seed in range(150)):
        for way in ways(graph):
            try:
                cut = way()
            except Declined:
                continue
            assert_proved_alike(graph, cut)
            proved += 1
    assert proved > 20
