from lowering import (
    quantized,
)
from programs import without_rounding

from graphlint.testing import assert_rule


def test_an_operator_with_one_quantized_operand():
    def build():
        return quantized(lambda m, x: x.sigmoid() + x.tanh(), (1, 4))

    assert_rule("half-quantized-operator", fires=without_rounding(build(), "tanh"), quiet=build())
