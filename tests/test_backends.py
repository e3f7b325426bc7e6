"""The verdict on the other back ends, and on a third party's."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass
from executorch.backends.xnnpack.operators.node_visitor import _node_visitor_dict
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from lowering import Model, caught, export, lower, mended, on_runtime, quantized, saved
from stateful import lowered
from torch import nn

import graphlint
import graphlint.testing
from graphlint import backend

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
X = torch.randn(4, 1, 3, 8, 8)


def network():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("target", ["portable", "xnnpack", "cortex-m"])
def test_a_quantized_network_is_run_and_agrees(target):
    pte, report = lowered(model := network(), X, target)
    told = ("unknown", ["unverified"]) if target == "cortex-m" else ("agrees", [])
    assert (report.verdict, [f.rule for f in report.findings]) == told and report.accuracy.shipped
    assert ("CMSIS-NN" in report.unchecked) == (target == "cortex-m")
    graphlint.testing.assert_matches(pte, model, X[0], min_sqnr=30)


@pytest.mark.parametrize("target", ["tosa", "vgf"])
def test_what_is_not_run_is_unknown(target):
    report = graphlint.check(torch.export.export(network(), (X[0],)), target=target)
    assert {name: link.outcome for name, link in report.links.items()} == {
        "edge": "agrees", "tosa": "agrees", "pte": "unknown",
    }  # fmt: skip


def test_a_fault_inside_xnnpack_is_named_at_its_line(monkeypatch):
    subtracting = _node_visitor_dict["aten.sub.Tensor"]
    define = subtracting.define_node

    def swapped(visitor, node, *rest):
        node.args = node.args[::-1]
        define(visitor, node, *rest)

    def step(m, x):
        y = m.fc(x).sigmoid()
        z = y - x
        return m.fc(z)

    monkeypatch.setattr(subtracting, "define_node", swapped)
    program = export(step, (4, 8), fc=nn.Linear(8, 8))
    finding = caught(
        "result-mismatch", lambda: lower(program, partitioner=XnnpackPartitioner()).to_executorch()
    )
    assert finding.source.code == "z = y - x"


def test_xnnpacks_softmax_after_a_convolution_is_found_and_kept_on_the_cpu():
    model = Model(lambda m, x: m.c(x).softmax(-1).tanh(), c=nn.Conv2d(3, 4, 1)).eval()
    program = torch.export.export(model, (X[0],))

    def shipped():
        return lower(program, partitioner=XnnpackPartitioner()).to_executorch()

    wanted = model(X[0])
    assert not torch.allclose(on_runtime(shipped(), [(X[0],)])[0], wanted, atol=0.01)
    assert caught("result-mismatch", shipped).operator == "softmax"
    torch.testing.assert_close(on_runtime(mended("result-mismatch", shipped), [(X[0],)])[0], wanted)


def test_cortex_m_as_the_cpu_beside_an_npu():
    program = quantized(lambda m, x: x.sigmoid(), (1, 8))
    with graphlint.guard() as report:
        lower(program).transform([ReplaceQuantNodesPass()]).to_executorch()
    assert report.verdict == "unknown" and "CMSIS-NN" in report.unchecked


def test_every_command_takes_the_target(cli):
    saved(torch.export.export(network(), (X[0],)))
    np.save("x.npy", X)
    assert cli("lower", "model.pt2", "--target", "XNNPACK").exit_code == 0
    assert "XnnpackBackend delegates" in cli("check", "model.pte").stdout
    assert cli("verify", "model.pt2", "--target", "portable").exit_code == 0
    told = cli("accuracy", "model.pt2", "model.pt2", "--inputs", "x.npy", "--target", "xnnpack")
    assert "(the .pte)" in told.stdout
    estimate = cli("estimate", "model.pt2", "--target", "portable", "--output-format", "json")
    (row,) = json.loads(estimate.stdout)["targets"]
    assert (row["delegates"], row["methods"]["forward"]["cpu_operators"]["convolution"]) == (0, 1)


def test_a_third_partys_back_end(plugins):
    plugins(EXAMPLES / "backend")
    backend.entries.cache_clear()
    try:
        program = torch.export.export(Model(lambda m, x: (x + 1).sin() * 2), (X[0],))
        assert graphlint.check(program, target="sine-unit").verdict == "agrees"
        sys.modules["sine_unit"].SineUnit.run = lambda _, blob, inputs: [np.cos(inputs[0])]
        assert graphlint.check(program, target="sine-unit").verdict == "differs"
    finally:
        backend.entries.cache_clear()
