import pytest
import torch
from lowering import count, delegates, export, lower, named, outputs, quantize

import graphlint
from graphlint.testing import assert_rule


def spectrum(m, x, **options):
    options = {
        "hop_length": 12,
        "window": m.window,
        "return_complex": True,
        "center": False,
    } | options
    return torch.stft(x, 32, win_length=21, **options)


def model(function):
    return export(function, (2, 100), window=torch.hann_window(21))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: spectrum(m, x)[..., :-1].abs() ** 2,
        lambda m, x: spectrum(m, x[0], normalized=True, onesided=False).t().abs(),
        lambda m, x: (s := spectrum(m, x, hop_length=None, window=None)).real - s.imag,
        lambda m, x: torch.view_as_real(spectrum(m, x, center=True, pad_mode="constant")),
        lambda m, x: spectrum(m, x, return_complex=False).pow(2).sum(-1),
    ],
)
def test_each_spelling_runs_on_the_npu(function):
    program = model(function)
    with graphlint.guard(fix=True) as report:
        edge = lower(fixed := quantize(program))
    assert [finding.fixed for finding in named(report, "complex-spectrum")] == [True]
    assert delegates(edge) == 1 and not count(edge, "fft", "unfold")
    (wanted,), (got,) = outputs(program), outputs(fixed)
    assert (got - wanted).norm() < 0.1 * wanted.norm()


def test_the_harness():
    fires, quiet = model(lambda m, x: spectrum(m, x).abs()), model(lambda m, x: x.abs())
    assert_rule(
        "complex-spectrum", fires=lambda: quantize(fires), quiet=lambda: quantize(quiet), fix=True
    )
