import pytest
from costs import assert_cheaper
from lowering import U55, U85, quantized
from torch import nn
from torch.nn import functional as F

from graphlint.testing import assert_rule

SHAPE = 1, 8, 24, 24


def parts(groups=1):
    return {"first": nn.Conv2d(8, 8, 1), "last": nn.Conv2d(8, 8, 3, 2, groups=groups)}


def padded(value):
    return lambda m, x: m.last(F.pad(m.first(x), (0, 1, 2, 1), value=value))


@pytest.mark.parametrize(("target", "groups"), [(U55, 8), (U85, 1)])
def test_fewer_cycles_and_the_same_bits(target, groups):
    assert_cheaper("costly-pad", target, 1.05, padded(0), SHAPE, lambda: parts(groups))


def test_a_border_of_another_value_stays():
    fires, quiet = (quantized(padded(value), SHAPE, **parts()) for value in (0, 1))
    assert_rule("costly-pad", fires=fires, quiet=quiet, target=U85)
