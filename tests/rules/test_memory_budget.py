from lowering import U85, quantized

from graphlint.testing import assert_rule


def test_the_harness():
    large, small = (quantized(lambda m, x: x.tanh(), (rows, 64)) for rows in (64, 4))
    assert_rule("memory-budget", fires=large, quiet=small, target=U85, arena_budget="8KiB")
