import pytest
import spellings
import torch
from lowering import (
    U55,
    U85,
    Model,
    assert_close,
    calls,
    delegates,
    export,
    lower,
    named,
    outputs,
    quantize,
    quantized,
    simulated,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
def test_cpu_fallback_gives_the_partitioners_reason():
    def function(m, x):
        big = nn.functional.interpolate(m.c(x), scale_factor=3.0, mode="bilinear")
        return m.c(big)

    program = quantized(function, (1, 3, 4, 4), target=U55, c=nn.Conv2d(3, 3, 1))
    with graphlint.guard() as report:
        edge = lower(program, U55)
    (finding,) = named(report, "cpu-fallback")
    assert delegates(edge) == 2
    assert finding.source.code.startswith("big = ")
    assert "U55" in finding.notes["reason"]
    assert "reads 192 bytes" in finding.notes["traffic"]


def test_python_operators_get_plain_names():
    def function(m, x):
        y = x.tanh()
        return y[y.argmax(0)]

    with graphlint.guard() as report:
        lower(quantized(function, (3, 4), target=U55), U55)
    names = {finding.message.split()[0] for finding in named(report, "cpu-fallback")}
    assert names >= {"argmax", "indexing"}


def test_the_harness():
    fires, quiet = (
        quantized(f, (2, 4)) for f in (lambda m, x: x.tanh().sort()[0], lambda m, x: x.tanh())
    )
    assert_rule("cpu-fallback", fires=fires, quiet=quiet, target=U85, fixes=False)


@pytest.mark.parametrize("activation", [torch.relu, torch.tanh])
def test_an_average_pool_keeps_its_bits_unless_a_table_feeds_it(activation):
    def function(m, x):
        return m.c(nn.functional.avg_pool2d(activation(m.c(x)), 4))

    program = quantized(function, (1, 4, 16, 16), target=U55, c=nn.Conv2d(4, 4, 1))
    with graphlint.guard(fix=True, unsafe_fixes=activation is torch.tanh):
        assert delegates(lower(program, U55)) == 1


@pytest.mark.parametrize(
    "layer", [nn.Conv2d(4, 96, 7, 4, 3), nn.ConvTranspose2d(4, 4, 3, 3)], ids=["conv", "transposed"]
)
def test_a_split_stride_is_a_safe_fix(layer):
    first = nn.Conv2d(4, 4, 1)
    program = quantized(
        lambda m, x: m.b(m.a(x).relu_()).relu_(), (1, 4, 48, 48), target=U55, a=first, b=layer
    )
    inputs = program.example_inputs[0]
    with graphlint.guard(fix=True, select=["cpu-fallback"]) as report:
        edge = lower(program, U55)
    assert [finding.fixed for finding in report.findings] == [True]
    wanted = program.module()(*inputs)
    # Float sums and the NPU's integer ones part by one step, and rarely.
    off = (simulated(edge, inputs)[0] - wanted).abs()
    assert off.max() < wanted.max() / 200 and (off > 0).float().mean() < 0.01


@pytest.mark.parametrize("seed", range(0, 2 * len(spellings.SPELLINGS), 13))
def test_drawn_spellings_are_one_delegate_within_5_percent(seed):
    outcome = spellings.judge(seed)
    assert outcome.verdict == "whole", outcome


@pytest.mark.parametrize(
    "look_up",
    [lambda m, ids: m.table(ids), lambda m, ids: m.table.weight[ids.long()]],
    ids=["embedding", "index"],
)
def test_a_table_on_the_cpu_is_never_dequantized_whole(look_up):
    model = Model(
        lambda m, ids: m.fc(look_up(m, ids)), table=nn.Embedding(999, 8), fc=nn.Linear(8, 8)
    )
    ids = torch.tensor([[3, 998, 0, 41]], dtype=torch.int32)
    program = quantize(torch.export.export(model, (ids,)), U55)
    with graphlint.guard(fix=True, select=["cpu-fallback"]) as report:
        edge = lower(program, U55)
        (got,) = simulated(edge, [ids])
    assert report.memory.arena < 999 * 8
    assert torch.equal(got, simulated(lower(program, U55), [ids])[0])


def _moved_to_a_device(m, x):
    return m.fc(x) + m.table(torch.arange(4) + 1).to(x.device)


def _indices_summed_in_place(m, x):
    rows = torch.arange(4) * 2
    rows += torch.arange(4) % 2
    return m.fc(x) + m.table(rows)


@pytest.mark.parametrize("function", [_moved_to_a_device, _indices_summed_in_place])
def test_a_lookup_by_constant_indices_is_stored(function):
    program = export(function, (1, 4, 8), fc=nn.Linear(8, 8), table=nn.Embedding(9, 8))
    inputs, (wanted,) = program.example_inputs[0], outputs(program)
    with graphlint.guard(fix=True, unsafe_fixes=True, select=["cpu-fallback"]) as report:
        edge = lower(quantize(program, U55), U55)
    assert report.findings and all(finding.fixed for finding in report.findings)
    assert (simulated(edge, inputs)[0] - wanted).norm() < 0.05 * wanted.norm()


def test_a_fixed_attention_mask_leaves_nothing_on_the_cpu():
    def function(m, x):
        return nn.functional.scaled_dot_product_attention(m.fc(x), x, x, m.shown)

    shown = torch.ones(4, 4).tril().bool()
    program = quantized(function, (1, 2, 4, 8), target=U55, fc=nn.Linear(8, 8), shown=shown)
    inputs = program.example_inputs[0]
    stock = lower(program, U55)
    with graphlint.guard(fix=True, select=["cpu-fallback"]):
        edge = lower(program, U55)
    assert any("where" in node.name for node in calls(stock))
    assert not any("where" in node.name for node in calls(edge))
    assert torch.equal(simulated(edge, inputs)[0], simulated(stock, inputs)[0])


def test_a_result_that_is_overwritten_never_becomes_a_view_of_its_operand():
    def function(m, x):
        hidden = m.fc(x)
        return hidden.index_select(1, m.rows).relu_(), hidden

    program = export(function, (1, 4, 8), fc=nn.Linear(8, 8), rows=torch.tensor([1, 2]).int())
    with graphlint.guard(fix=True, unsafe_fixes=True, select=["cpu-fallback"]):
        got = outputs(quantize(program, U55))
    assert_close(got, outputs(program))


def _positions(m, x):
    steps = torch.arange(x.shape[-1], dtype=torch.float32)
    shown = (~torch.zeros(x.shape[1:]).to(torch.bool)).to(torch.float32)
    return m.fc(x) + (shown / 9 ** (steps / 8)).sin()


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: torch.addcmul(m.fc.bias, m.fc.weight[:4], m.fc(x), value=-2),
        lambda m, x: torch.addmm(m.fc.bias, x[0], m.fc.weight, beta=3, alpha=0.5),
        lambda m, x: nn.functional.instance_norm(m.fc(x), weight=m.gain, bias=m.gain),
        _positions,
    ],
    ids=["addcmul", "addmm", "affine instance norm", "constants"],
)
def test_a_rewrite_before_calibration_keeps_the_float_results(function):
    torch.manual_seed(0)
    program = export(function, (1, 4, 8), fc=nn.Linear(8, 8), gain=torch.rand(4) + 1)
    inputs, (wanted,) = program.example_inputs[0], outputs(program)
    with graphlint.guard(fix=True, unsafe_fixes=True, select=["cpu-fallback"]) as report:
        edge = lower(quantize(program, U55), U55)
    assert [finding.fixed for finding in report.findings] == [True]
    assert delegates(edge) == 1
    assert (simulated(edge, inputs)[0] - wanted).norm() < 0.05 * wanted.norm()


@pytest.mark.parametrize("around", [torch.sigmoid, lambda x: x], ids=["between", "alone"])
def test_a_back_end_other_than_ethos_u_gives_its_reason_too(around):
    program = export(lambda m, x: around(torch.atan2(around(x), x)), (4, 6))
    (finding,) = named(graphlint.check(program, target="tosa"), "cpu-fallback")
    assert finding.operator == "atan2" and "no such operator" in finding.notes["reason"]
