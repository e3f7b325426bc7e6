import torch
from executorch.exir import to_edge
from lowering import Model, export, on_runtime

import graphlint
from graphlint.testing import assert_rule


def twice(m, x):
    first = torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x,))
    second = torch.cond(x.mean() > 1, lambda v: v + 1, lambda v: v * 3, (x,))
    return first + second


def one_after_the_other(m, x):
    first = torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x,)) * 2
    return first + torch.cond(x.mean() > 1, lambda v: v + 1, lambda v: v * 3, (first,))


def of_the_first(m, x):
    first = torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v.cos(), (x,))
    return torch.cond(x.mean() > 1, lambda v: v.flip(0), lambda v: v.roll(1), (first,))


def shipped(step):
    return to_edge(export(step, (4,))).to_executorch()


def test_the_new_plan_is_right_on_the_real_runtime():
    calls = [(torch.arange(4) / 8 + value,) for value in (-1.0, 0.5, 2.0)]
    for step in (twice, of_the_first):
        fixed = assert_rule(
            "overwritten-value", fires=lambda: shipped(step), quiet=lambda: shipped(one_after_the_other)  # noqa: B023
        )  # fmt: skip
        wanted = [Model(step)(*call) for call in calls]
        torch.testing.assert_close(on_runtime(fixed, calls), wanted)
        assert not all(map(torch.allclose, on_runtime(shipped(step), calls), wanted))


def test_plain_check_finds_it_in_the_file(tmp_path):
    (tmp_path / "m.pte").write_bytes(shipped(twice).buffer)
    assert {error.rule for error in graphlint.check(tmp_path / "m.pte").errors} == {
        "overwritten-value"
    }
