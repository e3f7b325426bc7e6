import pytest
import torch
from lowering import Model, named
from stateful import lowered

X = 10 ** (3 * torch.rand(8, 1, 64, generator=torch.Generator().manual_seed(2)) - 2)


@pytest.mark.parametrize("function", [lambda m, x: x.log(), lambda m, x: x.rsqrt()])
def test_a_fall_that_no_other_rule_knows(function, monkeypatch):
    """A coarse table stands for any such cause, with the search for those switched off."""
    assert not lowered(Model(function), X, quantize="16x8", fix=True)[1].errors
    monkeypatch.setattr("graphlint.toolchain.accuracy.tables.TableCosts.coarse", lambda *_: [])
    pte, report = lowered(Model(function), X, quantize="16x8")
    (finding,) = named(report, "accuracy-lost-in-lowering")
    assert (pte, finding.severity) == (None, "error") and "in the .pte" in finding.message
