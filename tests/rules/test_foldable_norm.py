from lowering import count, export, outputs, quantize
from torch import nn

from graphlint.testing import assert_rule


def test_the_harness():
    parts = {"norm": nn.LayerNorm(16), "a": nn.Linear(16, 8), "b": nn.Linear(16, 8, bias=False)}
    for parameter in parts["norm"].parameters():
        nn.init.uniform_(parameter, 0.5, 2)
    fires = export(lambda m, x: m.a(y := m.norm(x)) + m.b(y), (4, 16), **parts)
    quiet = export(lambda m, x: m.a(y := m.norm(x)) + y[:, :8], (4, 16), **parts)
    fixed = assert_rule(
        "foldable-norm", fires=lambda: quantize(fires), quiet=lambda: quantize(quiet),
        unsafe_fixes=True, fix=True,
    )  # fmt: skip
    assert count(fixed, "aten.mul") == count(quantize(fires), "aten.mul") - 1
    assert (outputs(fixed)[0] - outputs(fires)[0]).norm() < 0.03 * outputs(fires)[0].norm()
