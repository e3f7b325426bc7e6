"""State on ExecuTorch's real `Module`: with other bytes in RAM, and loaded in any order."""

import copy
from itertools import permutations

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from lowering import Model, caught, export, named
from real_module import Device
from stateful import FRAMES, decoder, lowered, turns
from torch import nn

import graphlint


def rnn():
    step = lambda m, x: m.h.copy_(torch.tanh(m.a(x) + m.b(m.h))) * 1  # noqa: E731
    return Model(step, a=nn.Linear(8, 8), b=nn.Linear(8, 8), h=torch.zeros(1, 8)).eval()


@pytest.mark.parametrize("how", ["float", "int16"])
def test_state_that_starts_at_zero_needs_no_zeroed_ram(how, tmp_path):
    def lowering(**options):
        if how == "int16":
            return lowered(model, FRAMES, quantize="16x8", **options)
        with graphlint.guard(**options) as report:
            return to_edge(torch.export.export(model, (FRAMES[0],))).to_executorch().buffer, report

    model = rnn().requires_grad_(False)
    pte, report = lowering(fix=True)
    device, twin = Device(pte, tmp_path, ram=0x45), copy.deepcopy(model)
    for x in FRAMES:
        np.testing.assert_allclose(device.run(x), twin(x)[0], atol=0.03)
    assert report.verdict == "agrees" and named(report, "initial-state-lost")[0].fixed


def test_the_verdict_assumes_no_zeroed_ram_whichever_rules_run(tmp_path):
    def lowering():
        return to_edge(export(lambda m, x: m.h.add_(x) * 1, (4,), h=torch.zeros(4))).to_executorch()

    assert Device(lowering().buffer, tmp_path, ram=0x45).run(torch.ones(4))[0] != 1
    assert "starts at zero" in caught("initial-state-lost", lowering).message
    caught("result-mismatch", lowering, select=["result-mismatch"])
    (tmp_path / "m.pte").write_bytes(lowering().buffer)
    assert [f.rule for f in graphlint.check(tmp_path / "m.pte").findings] == ["initial-state-lost"]


@pytest.mark.parametrize("ram", [-1, 0x45])
def test_prefill_and_decode_are_right_in_any_order_of_loading(ram, tmp_path):
    pte, report = lowered(model := decoder(), turns(), fix=True)
    assert report.verdict == "agrees" and "same second arena" in str(report)
    orders = (order[:n] for order in permutations(("prefill", "decode")) for n in range(3))
    for early in dict.fromkeys(orders):
        for calls in (turns(), turns()[::-1]):
            device, twin = Device(pte, tmp_path, ram).load(*early), copy.deepcopy(model)
            for name, call in calls:
                np.testing.assert_allclose(device.run(*call, method=name), twin(*call), atol=0.2)
