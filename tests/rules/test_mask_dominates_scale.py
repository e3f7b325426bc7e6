import pytest
import torch
from lowering import (
    export,
    named,
    outputs,
    quantize,
    quantized,
)
from programs import off_by
from torch import nn

import graphlint
from graphlint.testing import assert_rule

HIDDEN = torch.tensor([[False, False, True, False]])


MASKS = [
    lambda m, x, value: (x + m.hidden * value).softmax(-1),
    lambda m, x, value: x.masked_fill(m.mask, value).softmax(-1),
    lambda m, x, value: torch.where(m.mask, value, x).view(1, 1, 4).softmax(-1),
]


@pytest.mark.parametrize(("masked", "value"), zip(MASKS, (-1e4, float("-inf"), -1e3)))
def test_a_mask_that_dominates_and_the_advised_one(masked, value, errors_in_file):
    parts = {"hidden": HIDDEN.float(), "mask": HIDDEN}
    scores = torch.tensor([[0.4, -0.4, 0.0, 0.1]])
    for fill, rules, is_wrong in ((value, ["mask-dominates-scale"], True), (-16.0, [], False)):

        def function(m, x, fill=fill):
            return masked(m, x, fill)

        program = quantized(function, scores, **parts)
        assert errors_in_file(program) == rules
        assert (off_by(function, program, **parts) > 0.05) == is_wrong


def test_the_harness():
    fires, quiet = (
        quantized(lambda m, x, fill=fill: MASKS[0](m, x, fill), (1, 4), hidden=HIDDEN.float())
        for fill in (-1e4, -16.0)
    )
    assert_rule("mask-dominates-scale", fires=fires, quiet=quiet, fixes=False)


ATTENTIONS = {
    "boolean": lambda m, x, _: nn.functional.scaled_dot_product_attention(x, x * 0.5, x, ~m.mask),
    "lowest float": lambda m, x, _: (x @ x.mT + m.hidden * torch.finfo(x.dtype).min).softmax(-1),
    "passed in": lambda m, x, mask: (x @ x.mT + mask).softmax(-1),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_a_mask_is_repaired_whoever_wrote_it(name):
    parts = {"hidden": HIDDEN.float(), "mask": HIDDEN}
    program = export(ATTENTIONS[name], torch.randn(1, 2, 4, 8) * 0.4, HIDDEN * -1e4, **parts)
    with graphlint.guard(fix=True) as report:
        fixed = quantize(program)
    assert named(report, "mask-dominates-scale")[0].fixed, report
    assert (outputs(fixed)[0] - outputs(program)[0]).norm() < 0.06 * outputs(program)[0].norm()
