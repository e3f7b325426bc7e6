import torch
from lowering import (
    U85,
    named,
    quantized,
)

import graphlint
from graphlint.testing import assert_rule


def test_a_table_with_one_value():
    program = quantized(lambda m, a, b: torch.cat([a * 6400, b.sigmoid()], 1), (1, 4), (1, 4))
    assert named(graphlint.check(program, target="ethos-u85-256"), "constant-table")
    assert not named(
        graphlint.check(quantized(lambda m, x: x.sigmoid(), (1, 4)), target="ethos-u85-256"),
        "constant-table",
    )


def test_the_harness():
    fires = quantized(lambda m, a, b: torch.stack([a * 6400, b.tanh()]), (1, 4), (1, 4))
    assert_rule(
        "constant-table", fires=fires, quiet=quantized(lambda m, x: x.tanh(), (1, 4)), target=U85
    )
