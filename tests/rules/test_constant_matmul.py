import pytest
import torch
from lowering import U55, count, export, named, outputs, quantize

import graphlint
from graphlint.testing import assert_rule


def parts():
    """Columns of very different size, which one scale cannot hold."""
    return {"w": torch.randn(16, 16) * torch.logspace(0, -3, 16), "b": torch.randn(16) / 100}


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x @ m.w,
        lambda m, x: (x[None] @ m.w + m.b).relu(),
        lambda m, x: m.w.t() @ x[None].mT,
        lambda m, x: torch.addmm(m.b, x, m.w * 2),
        lambda m, x: torch.mm(x, m.w) + m.b[:, None],
        lambda m, x: (y := x @ m.w) * (y + m.b),
    ],
)
def test_each_spelling_becomes_a_linear_layer(function):
    program = export(function, (16, 16), **parts())
    with graphlint.guard(fix=True) as report:
        fixed = quantize(program, U55)
    assert [finding.fixed for finding in named(report, "constant-matmul")] == [True]
    assert (count(fixed, "aten.linear"), count(fixed, "mm", "matmul")) == (1, 0)
    (wanted,), (got,) = outputs(program), outputs(fixed)
    assert (got - wanted).norm() < 0.05 * wanted.norm()


def test_a_matrix_that_the_model_writes_is_no_constant():
    def function(m, x):
        m.w.copy_(x)
        return x @ m.w

    with graphlint.guard(fix=True) as report:
        quantize(export(function, (16, 16), **parts()))
    assert not named(report, "constant-matmul")


def test_the_harness():
    fires, quiet = (
        export(f, (16, 16), **parts()) for f in (lambda m, x: x @ m.w, lambda m, x: x @ x)
    )
    assert_rule(
        "constant-matmul", fires=lambda: quantize(fires), quiet=lambda: quantize(quiet), fix=True
    )
