import pytest
import torch
from lowering import export, lower_and_run, named, outputs, quantize, saved
from torch import nn

import graphlint
from graphlint.testing import assert_rule

MEANS = {
    "to zero": (torch.rand(1, 384, 384), (1, 2), 8),
    "by half": (torch.ones(1, 256, 400), (1, 2), 8),
    "in int16": (torch.rand(1, 4, 56, 56), (2, 3), 16),
}


@pytest.mark.parametrize("name", MEANS)
def test_the_factor_of_a_large_mean(name, tmp_path):
    x, axes, bits = MEANS[name]
    half, program = torch.full_like(x, 0.5), export(lambda m, x: x.mean(axes, keepdim=True), x)
    runs = [(x,), (x * 0.4,), (x * 1.1,)]
    stock = quantize(program, runs=runs, bits=bits)
    assert (outputs(stock, half)[0] - 0.5).abs().max() > 0.1
    assert (
        "of a mean"
        in named(graphlint.check(saved(stock, tmp_path / "m.pt2")), "scale-at-minimum")[0].message
    )
    fixed = assert_rule(
        "scale-at-minimum",
        fires=lambda: quantize(program, runs=runs, bits=bits),
        quiet=lambda: quantize(export(lambda m, x: x.mean(-1) * 0, x), bits=bits),
    )
    assert (outputs(fixed, half)[0] - 0.5).abs().max() < 0.02
    if bits == 16:
        assert (lower_and_run(fixed, inputs=(half,))[1][0] - 0.5).abs().max() < 0.02


def test_a_faint_signal_is_no_worse_in_int16_than_in_int8():
    layers = nn.Sequential(nn.Conv1d(2, 8, 3, bias=False), nn.Conv1d(8, 2, 3, bias=False))
    program = export(lambda m, x: m.layers(x), torch.randn(1, 2, 64) * 0.002, layers=layers)

    def error(quantized):
        return (outputs(quantized)[0] - outputs(program)[0]).norm()

    with graphlint.guard(fix=True) as report:
        fixed = quantize(program, bits=16)
    assert "eps" in named(report, "scale-at-minimum")[0].notes["settings"]
    assert error(fixed) <= error(quantize(program)) < error(quantize(program, bits=16))


def test_a_saved_mean_of_values_around_zero():
    """Its result has the smallest scale too, so only the size of the sum shows the factor."""
    program = quantize(export(lambda m, x: x.mean((1, 2)), (1, 384, 384)))
    messages = [
        f.message for f in graphlint.check(program).findings if f.rule == "scale-at-minimum"
    ]
    assert messages == ["the factor 1/147456 of a mean is rounded to 0.00 times its value"]
