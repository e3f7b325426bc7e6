import torch
from lowering import lower, named, quantized
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def lowered(rows=1):
    torch.manual_seed(0)
    layer = nn.Linear(256, 128)
    layer.weight.data[0] *= 4
    return lower(quantized(lambda m, x: m.fc(x), (rows, 256), fc=layer))


def test_the_harness():
    assert_rule(
        "costly-weights", fires=lowered, quiet=lambda: lowered(64), unsafe_fixes=True, fix=True
    )


def test_fewer_cycles_unless_that_misses_the_goal():
    def report(**options):
        with graphlint.guard(
            fix=True, unsafe_fixes=True, select=["costly-weights"], **options
        ) as found:
            lowered()
        return found

    fixed = report()
    kept = report(min_sqnr=fixed.accuracy.sqnr + 0.5)
    assert fixed.after.cycles < 0.9 * kept.after.cycles and not named(kept, "costly-weights")
