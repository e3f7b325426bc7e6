import json

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    arm_quantizer,
    get_symmetric_quantization_config,
)
from lowering import U85, caught, export, named, outputs, quantize, saved
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint
from graphlint.testing import assert_rule


def with_an_outlier(size=200.0):
    """One hidden channel is huge, and the last layer does not read it."""
    torch.manual_seed(0)
    first, up, down = nn.Linear(8, 8), nn.Linear(8, 16), nn.Linear(16, 8, bias=False)
    up.bias.data[0], down.weight.data[:, 0] = size, 0

    def function(m, x):
        hidden = m.up(m.first(x))
        return m.down(hidden)

    return export(function, (16, 8), first=first, up=up, down=down)


def decibels(got, wanted):
    return 20 * torch.log10(wanted.norm() / (torch.as_tensor(got) - wanted).norm()).item()


def test_the_guilty_tensor_is_named_and_its_settings_give_the_same_model():
    program = with_an_outlier()
    (wanted,) = outputs(program)
    finding = caught("accuracy-loss", lambda: quantize(program), min_sqnr=30)
    assert f"{decibels(outputs(quantize(program))[0], wanted):.1f} dB" in finding.message
    assert finding.source.module == "up" and "outliers" in finding.notes["causes"].split("\n")[0]
    with graphlint.guard(fix=True, min_sqnr=30) as report:
        (got,) = outputs(quantize(program))
    (finding,) = named(report, "accuracy-loss")
    assert finding.fixed and decibels(got, wanted) >= 30
    assert [point.sqnr >= 30 for point in report.quantizations][:2] == [False, True]

    quantizer = EthosUQuantizer(EthosUCompileSpec(U85)).set_global(
        get_symmetric_quantization_config()
    )
    exec(finding.notes["settings"], vars(arm_quantizer) | {"quantizer": quantizer})
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    prepared(*program.example_inputs[0])
    assert torch.equal(convert_pt2e(prepared)(*program.example_inputs[0]), got)


def test_clipping_is_mended_without_int16(monkeypatch):
    # The histogram's search never keeps a value that is rarer than one in 100,000.
    x = torch.rand(400, 400)
    x[0, 0] = 10
    program = export(lambda m, x: x + x, x)
    (wanted,) = outputs(program)

    def results():
        return outputs(quantize(program))[0]

    stock = decibels(results(), wanted)
    with graphlint.guard(fix=True, min_sqnr=stock + 3) as report:
        got = results()
    (finding,) = named(report, "accuracy-loss")
    assert decibels(got, wanted) > stock + 3 and "a16w8" not in finding.notes["settings"]
    assert "MinMaxObserver for HistogramObserver" in finding.notes["settings"]
    # The real configuration, with the advice taken.
    monkeypatch.setattr(arm_quantizer, "HistogramObserver", MinMaxObserver)
    config = get_symmetric_quantization_config.__wrapped__
    monkeypatch.setattr("lowering.get_symmetric_quantization_config", config)
    assert torch.equal(results(), got)


def test_the_harness():
    fires, quiet = (lambda size=size: quantize(with_an_outlier(size)) for size in (300.0, 0.0))
    assert_rule("accuracy-loss", fires=fires, quiet=quiet, unsafe_fixes=True)


def test_a_constant_that_was_computed_from_a_parameter_does_not_stop_the_repair():
    program = with_an_outlier()
    module = program.module(check_guards=False)
    module.register_buffer("folded", module.up.weight * 2)
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    with graphlint.guard(fix=True, min_sqnr=30):
        prepared = prepare_pt2e(module, quantizer.set_global(get_symmetric_quantization_config()))
        prepared(*program.example_inputs[0])
        got = convert_pt2e(prepared)(*program.example_inputs[0])
    assert decibels(got, outputs(program)[0]) >= 30


def test_a_goal_out_of_reach_says_how_close_it_got():
    finding = caught("accuracy-loss", lambda: quantize(with_an_outlier()), min_sqnr=90, fix=True)
    assert "out of reach" in finding.notes["not fixed"]


def test_from_files_and_in_one_command(cli):
    program = with_an_outlier()
    saved(program, "float.pt2"), saved(quantize(program), "int8.pt2")
    np.save("data.npy", torch.randn(3, 16, 8))
    command = "accuracy", "float.pt2", "int8.pt2", "--inputs", "data.npy"
    report = json.loads(cli(*command, "--output-format", "json").stdout)
    assert (
        report["findings"][0]["source"]["module"] == "up"
        and report["files"][0]["accuracy"]["calls"] == 3
    )
    assert 'class="plot"' in cli(*command, "--output-format", "html").stdout
    assert "comes first" in cli("accuracy", "int8.pt2", "float.pt2").stderr
    result = cli(
        "lower", "float.pt2", "--calibrate", ".", "--target", U85, "--fix", "--min-sqnr", "25"
    )
    assert result.exit_code == 0, result.output
    x = torch.from_numpy(np.load("data.npy")[0])
    assert decibels(graphlint.Simulator("float.pte").run(x)[0], outputs(program, x)[0]) > 24


def causes(program, runs=None):
    return caught("accuracy-loss", lambda: quantize(program, runs=runs), min_sqnr=90).notes[
        "causes"
    ]


def test_a_shared_scale_is_named_only_where_a_larger_tensor_has_it():
    joined = export(
        lambda m, x: m.fc(torch.cat([x.tanh() * 50, x.sin()], 1)[:, 8:]), (8, 8), fc=nn.Linear(8, 8)
    )
    assert "a scale shared with a tensor that reaches" in causes(joined)
    # A filter bank's input is loud in some calls and quiet in others, and has a scale of its own.
    bank = export(
        lambda m, x: (m.fc((x * x).t().t()).abs() + 0.01).log(), (8, 8), fc=nn.Linear(8, 8)
    )
    runs = [(torch.randn(8, 8) * (30 if at == 1 else 1),) for at in range(9)]
    assert "shared" not in (found := causes(bank, runs)) and "other calls widen" in found


def test_the_zeros_of_a_relu_make_no_outliers():
    program = export(
        lambda m, x: m.b(m.a(x).relu()), (64, 8), a=nn.Linear(8, 32), b=nn.Linear(32, 8)
    )
    assert "outliers" not in causes(program)
