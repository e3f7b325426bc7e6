import torch
from executorch.exir import to_edge
from lowering import export, on_runtime

import graphlint
from graphlint.testing import assert_rule


def test_the_order_that_is_told_is_the_runtimes():
    fires = export(lambda m, x, y: y.add_(1) * x, (2,), (2,))
    assert_rule("returned-input", fires=fires, quiet=export(lambda m, x: (x + 1).mul_(2), (2,)))
    (finding,) = graphlint.check(fires).findings
    assert finding.notes["outputs"] == "output 0 is input inputs_1, output 1 is result 0"
    call = torch.full((2,), 3.0), torch.ones(2)
    assert on_runtime(to_edge(fires).to_executorch(), [call])[0].tolist() == [2, 2]
