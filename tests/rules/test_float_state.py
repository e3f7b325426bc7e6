import numpy as np
import pytest
import torch
from lowering import U55, U85, Model, export, lower, named, quantize
from stateful import causal_convolution, gru, instructions, lowered

import graphlint
from graphlint.testing import assert_rule


def accumulator(first=0.0):
    def step(m, x):
        m.h.copy_((m.h * 0.5 + x).tanh())
        return m.h * 2

    program = quantize(export(step, (1, 8), h=torch.full((1, 8), first)))
    program.state_dict["h"].fill_(first)
    return program


@pytest.mark.parametrize("first", [0.0, 0.3])
def test_the_fix_keeps_the_bits_though_the_scales_differ(first):
    def shipped(program):
        return lower(program).to_executorch().buffer

    stateless = quantize(export(lambda m, x: x.tanh(), (1, 8)))
    fires, quiet = (lambda: shipped(accumulator(first))), (lambda: shipped(stateless))
    fixed = graphlint.Simulator(assert_rule("float-state", fires=fires, quiet=quiet))
    with graphlint.guard(fix=True, ignore=["float-state"]):
        stock = graphlint.Simulator(shipped(accumulator(first)))
    for frame in np.random.default_rng(0).normal(size=(20, 1, 8)).astype("float32"):
        assert np.array_equal(fixed.run(frame), stock.run(frame))
    assert [value.dtype for value in fixed.state().values()] == [np.int8]


@pytest.mark.parametrize(("model", "target"), [(gru, U55), (causal_convolution, U85)])
def test_a_stream_is_one_delegate_and_the_cpu_only_copies_integers(model, target):
    pte, report = lowered(model(), torch.randn(12, 1, 4), target, fix=True, unsafe_fixes=True)
    steps = [(node.op, node.dtype) for node in instructions(pte)]
    assert steps[0][0] == "delegate" and set(steps[1:]) == {("copy_", "int8")}
    assert report.verdict == "agrees" and report.accuracy.sqnr > 25
    assert all(finding.fixed for finding in named(report, "float-state"))


def test_the_same_buffer_of_many_layers_is_one_finding():
    def step(m, x):
        m.h.copy_((m.h * 0.5 + x).tanh())
        return m.h * 2

    layers = torch.nn.Sequential(*(Model(step, h=torch.zeros(1, 8)) for _ in range(3)))
    pte, report = lowered(layers, torch.randn(12, 1, 8), fix=True)
    assert [(found.fixed, found.count) for found in named(report, "float-state")] == [(True, 3)]
    assert [value.dtype for value in graphlint.Simulator(pte).state().values()] == [np.int8] * 3
