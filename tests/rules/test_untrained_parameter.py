import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U85, export
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e

import graphlint
from graphlint.testing import assert_rule


class Gained(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.conv, self.gain = nn.Conv2d(3, 4, 1), nn.Parameter(torch.ones(shape))

    def forward(self, x):
        if self.gain.dim() == 1:
            return self.conv(x) * self.gain.view(1, -1, 1, 1)
        return self.conv(x).tanh() * self.gain


def is_trained(shape):
    quantizer, x = EthosUQuantizer(EthosUCompileSpec(U85)), torch.randn(1, 3, 4, 4)
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    prepared = prepare_qat_pt2e(
        torch.export.export(Gained(shape), (x,)).module(check_guards=False), quantizer
    )
    prepared(x).sum().backward()
    return any("gain" in name and p.grad is not None for name, p in prepared.named_parameters())


def test_it_is_told_exactly_where_no_gradient_arrives():
    assert not assert_rule(
        "untrained-parameter", fires=lambda: is_trained(4), quiet=lambda: is_trained((1, 4, 1, 1))
    )
    assert is_trained((1, 4, 1, 1))


def test_a_parameter_that_is_only_renamed_is_quiet():
    quantizer, x = EthosUQuantizer(EthosUCompileSpec(U85)), torch.randn(2, 4)
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    module = export(lambda m, x: m.fc(x * 0.5), x, fc=nn.Linear(4, 4)).module(check_guards=False)
    with graphlint.guard() as report:
        (prepared := prepare_qat_pt2e(module, quantizer))(x).sum().backward()
    assert [p.grad is not None for p in prepared.parameters()] == [True, True]
    assert not report.findings
