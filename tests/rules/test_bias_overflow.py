import torch
from lowering import caught, export, lower, mended, outputs, quantize, simulated
from torch import nn

from graphlint.testing import assert_rule


def biased(size):
    fc = nn.Linear(8, 4)
    fc.bias.data[0] = size
    return export(lambda m, x: m.fc(x), (4, 8), fc=fc)


def test_the_harness():
    assert_rule(
        "bias-overflow",
        fires=quantize(biased(1e5), bits=16),
        quiet=quantize(biased(1), bits=16),
        fixes=False,
    )


def test_a_bias_that_stock_wraps_around_is_kept():
    program = biased(3000)
    (wanted,) = outputs(program)
    assert outputs(quantize(program, bits=16))[0][0, 0] < 100
    finding = caught("bias-overflow", lambda: quantize(program, bits=16))
    assert finding.source.module == "fc" and "1 of 4 channels" in finding.message
    edge = mended("bias-overflow", lambda: lower(quantize(program, bits=16)))
    (got,) = simulated(edge, program.example_inputs[0])
    torch.testing.assert_close(got, wanted, atol=0.5, rtol=1e-3)
