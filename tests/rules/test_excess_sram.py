import pytest
import torch
from lowering import U55, U85, lower, lower_and_run, named, quantized, simulated
from programs import widening
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def test_cheap_sram_is_taken_without_a_budget():
    program = widening(U55)
    stock = lower_and_run(program, U55)[1]
    with graphlint.guard(fix=True, select=["excess-sram"]) as report:
        got = simulated(lower(program, U55), program.example_inputs[0])
    assert named(report, "excess-sram")[0].fixed and all(map(torch.equal, got, stock))
    assert report.memory.scratch < 0.7 * report.before.sram
    assert report.after.cycles <= 1.02 * report.before.cycles


@pytest.mark.parametrize("target", [U55, U85])
def test_scaled_attention_is_computed_in_parts(target):
    def function(m, x):
        return (x @ x.transpose(1, 2) * 0.3).softmax(-1) @ x

    program = quantized(function, (4, 64, 8), target=target)
    stock = lower_and_run(program, target)[1]
    with graphlint.guard(fix=True, select=["excess-sram"], optimize="sram") as report:
        got = simulated(lower(program, target), program.example_inputs[0])
    assert "parts" in named(report, "excess-sram")[0].notes["fix"]
    assert all(map(torch.equal, got, stock))
    assert report.after.sram < 0.6 * report.before.sram
    assert report.after.cycles < 1.7 * report.before.cycles


def test_attention_with_a_bias_is_cut_beside_a_wider_layer():
    def function(m, x):
        mixed = (x @ x.transpose(1, 2) + m.bias).softmax(-1) @ x
        return m.down(m.up(mixed).sigmoid())

    parts = {"bias": torch.randn(1, 48, 48), "up": nn.Linear(8, 112), "down": nn.Linear(112, 8)}
    program = quantized(function, (8, 48, 8), target=U55, **parts)
    stock = lower_and_run(program, U55)[1]
    with graphlint.guard(fix=True, select=["excess-sram"], optimize="sram") as report:
        got = simulated(lower(program, U55), program.example_inputs[0])
    assert all(map(torch.equal, got, stock))
    assert report.after.sram < 0.5 * report.before.sram


@pytest.mark.parametrize("option", ["--arena-cache-size=4000000", "--arena-cache 4000000"])
def test_an_option_of_the_users_stands(option):
    options = {"target": U55, "memory_mode": "Shared_Sram", "vela_flags": [option]}
    report = graphlint.check(widening(U55), optimize="sram", **options)
    assert not any("gave Vela" in f.notes["fix"] for f in named(report, "excess-sram"))


def test_the_harness():
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("excess-sram", fires=widening(U85), quiet=quiet, target=U85, optimize="sram")


def test_an_int32_residual_is_not_held_through_its_block():
    def function(m, x):
        # The branches are too small to move a scale, so Arm's passes join the sums in int32.
        x = m.first(x)
        for block in m.blocks:
            x = x + block(x) * 1e-6
        return x

    blocks = nn.ModuleList(nn.Conv2d(32, 32, 3, padding=1) for _ in range(2))
    program = quantized(function, (1, 32, 32, 32), first=nn.Conv2d(32, 32, 1), blocks=blocks)
    stock = lower_and_run(program)[1]
    with graphlint.guard(fix=True, select=["excess-sram"], optimize="sram") as report:
        got = simulated(lower(program), program.example_inputs[0])
    assert all(map(torch.equal, got, stock))
    assert report.before.sram > 6 * 32**3 > report.after.sram
