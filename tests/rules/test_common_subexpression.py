import pytest
import torch
from lowering import (
    assert_close,
    count,
    delegates,
    export,
    lower_and_run,
    outputs,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule


def written_between(m, x):
    y = x.sin()
    first = y.cos()
    y.add_(1)
    return first + y.cos()


def each_written(m, x):
    first, second = x.sin(), x.sin()
    first.add_(1)
    return first * second


def written_through_einsum(m, x):
    y = x * 1
    first = y.sin()
    torch.einsum("ij->ji", y).zero_()
    return first + y.sin()


APART = {
    "random": lambda m, x: torch.rand_like(x) + torch.rand_like(x),
    "slots": lambda m, x: (x.relu(), x.relu()),
    "int and float": lambda m, x: (x.int() + 1) * (x.int()[:] + 1.0),
    "signed zeros": lambda m, x: 1 / (x * 0.0) + 1 / (x * -0.0),
    "operand order": lambda m, x: (x - x.sin()) * (x.cos() - x),
    "written between": written_between,
    "each written": each_written,
    "written through an unknown view": written_through_einsum,
    "views of two outputs": lambda m, x: (x.relu().view(-1), x.relu().view(4, 2)),
}


@pytest.mark.parametrize("name", APART)
def test_equal_branches_merge_and_lookalikes_do_not(name):
    twice = export(lambda m, x: m.fc(x).tanh() * m.fc(x).tanh(), (2, 4), fc=nn.Linear(4, 4))
    quiet = (
        export(APART[name], (2, 4))
        if name != "int and float"
        else export(lambda m, x: (x + 1) * (x + 1.0), torch.arange(4))
    )
    fixed = assert_rule("common-subexpression", fires=twice, quiet=quiet)
    assert (count(fixed, "linear"), count(fixed, "tanh")) == (1, 1)


def test_merging_keeps_a_dequantize_node_per_reader():
    program = quantized(
        lambda m, x: (x.sigmoid().tanh() + x.sigmoid().tanh(), x.sigmoid() * x), (2, 4)
    )
    fixed = assert_rule(
        "common-subexpression",
        fires=program,
        quiet=quantized(lambda m, x: x.sin() + x.tanh(), (2, 4)),
    )
    assert count(fixed, "sigmoid") == 1
    edge, got = lower_and_run(fixed)
    assert delegates(edge) == 1
    assert_close(got, outputs(program))
