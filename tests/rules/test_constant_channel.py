import torch
from costs import assert_cheaper
from lowering import U55, U85, quantized
from torch import nn

from graphlint.testing import assert_rule


def block(dead):
    first, middle, last = (
        nn.Conv2d(8, 64, 1),
        nn.Conv2d(64, 64, 3, 1, 1, groups=64),
        nn.Conv2d(64, 16, 1),
    )
    # Without a weight, or never above zero.
    first.weight.data[: dead // 2], first.bias.data[:dead] = 0, -50
    return {"layers": nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)}


def function(m, x):
    return m.layers(x)


def test_fewer_cycles_and_the_same_bits():
    assert_cheaper("constant-channel", U55, 1.3, function, (1, 8, 16, 16), lambda: block(40))


def test_a_constant_that_meets_padding_is_no_constant_at_the_border():
    def parts():
        first = nn.Conv2d(8, 64, 1)
        first.weight.data[:48], first.bias.data[:32], first.bias.data[32:48] = 0, 0, torch.rand(16)
        return {"layers": nn.Sequential(first, nn.Conv2d(64, 16, 3, padding=1))}

    assert_cheaper("constant-channel", U55, 1.2, function, (1, 8, 16, 16), parts)


def test_the_harness():
    fires, quiet = (quantized(function, (1, 8, 16, 16), **block(dead)) for dead in (40, 0))
    assert_rule("constant-channel", fires=fires, quiet=quiet, target=U85)
