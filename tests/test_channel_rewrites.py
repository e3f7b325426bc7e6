"""Heads and shuffled channels without transposes: generated graphs keep their bits."""

import math

import pytest
from random_graphs import RandomGraph
from rewrites import assert_proved_alike

from graphlint.errors import Declined
from graphlint.rewrite import build
from graphlint.search import gathers, heads
from graphlint.tosa import ops
from graphlint.tosa.windows import scratch_graph


class Graph(RandomGraph):
    def start(self, shape):
        self.dtype, self.editor = "int8", scratch_graph([shape], "int8")
        return self.editor.mirror.nodes[0]

    def finish(self, value):
        self.editor.set_output(0, value)
        return self.editor.finish()

    def linear(self, x, depth):
        weight = self.numbers.integers(-127, 128, (depth, 1, 1, x.shape[3])).astype("int8")
        bias, zero = self.drawn(-999, 999, depth, "int32"), self.zero_point("int8")
        sums = ops.convolve(self.editor, x, weight, bias=bias, input_zp=zero)
        return self.scaled(sums, "int8", 0.01 / math.sqrt(x.shape[3]), depth)

    def moved(self, x, view, order, shape):
        turned = build.permute(self.editor, build.reshape(self.editor, x, view), order)
        return build.reshape(self.editor, turned, shape)

    def product(self, a, b):
        zero_points = {"a_zp": self.zero_point("int8"), "b_zp": self.zero_point("int8")}
        sums = self.op("MATMUL", [a, b], (*a.shape[:2], b.shape[2]), "int32", **zero_points)
        return self.scaled(sums, "int8", 0.02 / math.sqrt(a.shape[2]))

    def attention(self):
        windows, count, tokens, depth = (self.chance.randint(low, 5) for low in (1, 2, 2, 2))
        x, view = self.start((1, 1, windows * tokens, 8)), (windows, tokens, count, depth)
        q, k, v = (self.linear(x, count * depth) for _ in range(3))
        q, v = (self.moved(y, view, (0, 2, 1, 3), (windows * count, tokens, depth)) for y in (q, v))
        k = self.moved(k, view, (0, 2, 3, 1), (windows * count, depth, tokens))
        scores = self.product(self.chance.choice([self.table, self.rescale])(q), k)
        scores = build.reshape(self.editor, scores, (windows, count, tokens, tokens))
        shape = [self.chance.choice([1, size]) for size in scores.shape]
        bias = ops.const_node(self.editor, self.drawn(-99, 99, shape, "int8"), x)
        scores = self.binary(scores, bias)
        scores = self.binary(scores, self.reduce(scores, 3))
        mixed = self.product(
            build.reshape(self.editor, scores, (windows * count, tokens, tokens)), v
        )
        view, shape = (windows, count, tokens, depth), (1, 1, windows * tokens, count * depth)
        return self.finish(self.linear(self.moved(mixed, view, (0, 2, 1, 3), shape), 8))

    def shuffles(self):
        height, width, groups = (
            self.chance.randint(2, 4),
            self.chance.randint(2, 4),
            self.chance.randint(2, 3),
        )
        depth = groups * self.chance.randint(2, 4)
        x = self.linear(self.start((1, height, width, 5)), depth)
        x = build.permute(self.editor, x, (0, 3, 1, 2))
        for _ in range(self.chance.randint(1, 3)):
            kept = self.chance.randint(1, depth - 1)
            used = build.permute(
                self.editor, ops.narrow(self.editor, x, 1, kept, depth - kept), (0, 2, 3, 1)
            )
            made = self.chance.choice([self.table, lambda y: self.linear(y, y.shape[3])])(used)
            parts = [
                ops.narrow(self.editor, x, 1, 0, kept),
                build.permute(self.editor, made, (0, 3, 1, 2)),
            ]
            x = ops.concat(self.editor, self.chance.sample(parts, 2), 1)
            order = self.chance.choice([(1, 0, 2, 3)] * 5 + [(1, 0, 3, 2)])
            x = self.moved(x, (groups, depth // groups, height, width), order, x.shape)
        return self.finish(self.linear(build.permute(self.editor, x, (0, 2, 3, 1)), 4))


def transposes(graph):
    return sum(node.op == "permute" for node in graph.nodes)


@pytest.mark.parametrize("seed", range(25))
def test_head_by_head(seed):
    graph = Graph(seed).attention()
    (cut,) = heads.attentions(graph)
    edited = heads.head_by_head(graph, "u85", cut).finish()
    assert_proved_alike(graph, edited)
    assert all(node.args["perms"][-2:] != (1, 3) for node in edited.nodes if node.op == "permute")


@pytest.mark.parametrize("seed", range(10))
def test_heads_under_a_tall_kernel(seed):
    graph = Graph(seed).attention()
    last = [node for node in graph.nodes if node.op == "conv2d"][-1]
    editor = heads.into_kernel(graph, last, 0)
    assert_proved_alike(graph, editor.finish())


def test_shuffled_channels():
    free = 0
    for graph in (Graph(seed).shuffles() for seed in range(60)):
        for web in gathers.webs(graph):
            try:
                edited = gathers.in_nhwc(graph, web).finish()
            except Declined:
                continue
            assert_proved_alike(graph, edited)
            free += not transposes(edited)
    assert free > 25


def test_one_channel_makes_no_heads():
    maker = Graph(0)
    x = maker.start((1, 4, 6, 1))
    graph = maker.finish(maker.linear(build.permute(maker.editor, x, (0, 2, 1, 3)), 4))
    assert heads.into_kernel(graph, graph.nodes[-2], 0) is None
