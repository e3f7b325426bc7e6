"""The view and permute algebra against index tensors, and the partition split against brute force."""

import itertools
import math
import random

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphlint.analysis.partitions import split_labels
from graphlint.analysis.shuffle import Shuffle, as_steps, compose
from graphlint.ir import sizes

SEEDED = settings(max_examples=400, deadline=None, derandomize=True, database=None)


def regrouped(draw, count):
    factors = []
    for prime in (2, 3, 5):
        while count % prime == 0:
            factors.append(prime)
            count //= prime
    shape = [1] * draw(st.integers(1, 5))
    for factor in factors:
        shape[draw(st.integers(0, len(shape) - 1))] *= factor
    return tuple(shape)


@st.composite
def chains(draw):
    start = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 4, 5, 6]), min_size=1, max_size=4)))
    indices, shuffles, steps = (
        np.arange(math.prod(start)).reshape(start),
        [],
        draw(st.integers(1, 6)),
    )
    for _ in range(steps):
        if draw(st.booleans()):
            order = draw(st.permutations(range(indices.ndim)))
            shuffles.append(Shuffle.of(indices.shape, order))
            indices = indices.transpose(order)
        else:
            indices = indices.reshape(regrouped(draw, indices.size))
    return start, shuffles, indices


@SEEDED
@given(chains())
def test_the_short_spelling_moves_every_element_alike(chain):
    start, shuffles, wanted = chain
    steps = as_steps(start, compose(shuffles), wanted.shape)
    indices = np.arange(wanted.size).reshape(start)
    for step in steps:
        indices = (
            indices.reshape(step.shape) if step.order is None else indices.transpose(step.order)
        )
    assert np.array_equal(indices, wanted)
    assert sum(step.order is not None for step in steps) <= len(shuffles)


@SEEDED
@given(chains())
def test_a_chain_and_its_inverse_cancel(chain):
    _, shuffles, _ = chain
    assert compose([*shuffles, *(shuffle.inverse for shuffle in reversed(shuffles))]) == ()


@SEEDED
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.data())
def test_permutes_alone_become_at_most_one(shape, data):
    start, shuffles = tuple(shape), []
    for _ in range(3):
        order = data.draw(st.permutations(range(len(shape))))
        shuffles.append(Shuffle.of(shape, order))
        shape = [shape[axis] for axis in order]
    assert len(as_steps(start, compose(shuffles), tuple(shape))) <= 1


def test_symbolic_sizes_divide_only_where_that_holds_for_every_value():
    batch = sizes.parse("Symbol('s0', positive=True, integer=True)")
    rows = sizes.parse("Mul(Integer(6), Symbol('s0', integer=True))")
    assert rows == sizes.parse("6*s0")
    assert sizes.quotient(rows, batch) == 6
    assert sizes.quotient(batch, 2) is None
    assert sizes.parse("Add(Symbol('s0'), Integer(1))") == sizes.parse("1 + s0")
    assert not Shuffle.of((batch, 2, 3), (1, 2, 0)).then(Shuffle.of((6, batch), (1, 0)))


def acyclic_with(graph, labels):
    unit = {node: ("piece", labels[node]) if node in labels else node for node in graph}
    return nx.is_directed_acyclic_graph(
        nx.DiGraph((unit[a], unit[b]) for a, b in graph.edges if unit[a] != unit[b])
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_split_is_valid_and_no_smaller_one_exists(seed):
    chance = random.Random(seed)
    for _ in range(250):
        graph = nx.DiGraph(
            pair for pair in itertools.combinations(range(8), 2) if chance.random() < 0.3
        )
        graph.add_nodes_from(range(8))
        inside = chance.sample(range(8), chance.randint(2, 5))
        labels = split_labels(graph, inside)
        assert acyclic_with(graph, labels)
        fewer = itertools.product(range(len(set(labels.values())) - 1), repeat=len(inside))
        assert not any(acyclic_with(graph, dict(zip(inside, choice))) for choice in fewer)
