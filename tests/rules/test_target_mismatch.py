from lowering import U55, U85, lower, quantized

from graphlint.testing import assert_rule


def test_the_harness():
    program = quantized(lambda m, x: x.tanh(), (1, 4))
    fires, quiet = (lower(program, target).to_executorch() for target in (U55, U85))
    assert_rule("target-mismatch", fires=fires, quiet=quiet, target=U85)
