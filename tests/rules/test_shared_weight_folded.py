import torch
from lowering import export, outputs, quantize
from torch import nn

from graphlint.testing import assert_rule


def model(second):
    norms = [nn.BatchNorm2d(4) for _ in range(2)]
    for norm in norms:
        norm.running_var.uniform_(0.1, 4), norm.running_mean.normal_()
    parts = {"c": nn.Conv2d(4, 4, 1), "d": nn.Conv2d(4, 4, 1), "a": norms[0], "b": norms[1]}
    return export(lambda m, x: m.b(getattr(m, second)(m.a(m.c(x)).relu())), (1, 4, 6, 6), **parts)


def test_each_call_gets_its_own_weight():
    wanted = []

    def fires():
        wanted[:] = outputs(program := model("c"))
        return quantize(program)

    (got,) = outputs(
        assert_rule("shared-weight-folded", fires=fires, quiet=lambda: quantize(model("d")))
    )
    assert 20 * torch.log10(wanted[0].norm() / (got - wanted[0]).norm()) > 30
