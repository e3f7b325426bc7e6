from lowering import U85, quantized
from torch import nn

from graphlint.testing import assert_rule


def test_the_harness():
    fires = quantized(lambda m, x: m.c(x), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3))
    quiet = quantized(lambda m, x: m.fc(x), (1, 3, 16, 16), fc=nn.Linear(16, 4))
    assert_rule("boundary-transpose", fires=fires, quiet=quiet, target=U85, fixes=False)
