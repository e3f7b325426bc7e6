from executorch.exir import to_edge
from lowering import export

import graphlint
from graphlint.testing import assert_rule


def test_the_harness():
    sine, cosine = (
        to_edge(export(f, (2,))).to_executorch()
        for f in (lambda m, x: x.sin(), lambda m, x: x.cos())
    )
    assert_rule("missing-kernel", fires=sine, quiet=cosine, kernels=["aten::cos.out"])


def test_a_name_without_its_overload_selects_nothing():
    manager = to_edge(export(lambda m, x: x + x, (2,))).to_executorch()
    (finding,) = graphlint.check(manager, kernels=["aten::add"]).errors
    assert "overload" in finding.notes["help"]
