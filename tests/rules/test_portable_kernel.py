import pytest
import torch.nn.functional as F
from lowering import export, named
from torch import nn

import graphlint
from graphlint.commands import tasks
from graphlint.settings import Settings

#: What the back end refuses, a word of the cause, and the same result as the finding's help has it.
POOLS = {
    "xnnpack": (lambda y: F.avg_pool2d(y, 3, 1, 1), "padding", lambda y: F.avg_pool2d(F.pad(y, [1] * 4), 3, 1)),
    "cortex-m": (lambda y: F.max_pool2d(y, 2, 1, dilation=2), "dilated", lambda y: F.max_pool2d(y, 2, 1)),
}  # fmt: skip


def lowered(pool, target):
    program = export(lambda m, x: pool(m.conv(x)), (1, 3, 10, 10), conv=nn.Conv2d(3, 4, 3))
    calls = [("forward", program.example_inputs[0])] if target == "cortex-m" else None
    pte = tasks.lower({"forward": program}, Settings(target), report := graphlint.Report(), calibration=calls)  # fmt: skip
    return named(report, "portable-kernel"), b"aten::avg_pool" in pte or b"aten::max_pool" in pte


@pytest.mark.parametrize("target", POOLS)
def test_it_is_reported_exactly_where_the_file_calls_a_portable_kernel(target):
    refused, cause, taken = POOLS[target]
    findings, is_portable = lowered(refused, target)
    assert is_portable and cause in findings[-1].message and findings[-1].source.file == __file__
    assert lowered(taken, target) == ([], False)


def test_the_portable_target_is_quiet():
    assert lowered(POOLS["xnnpack"][0], "portable") == ([], True)


def test_only_an_argument_that_the_back_end_refuses_is_blamed():
    def pool(y):
        values, indices = F.max_pool2d(y, 3, ceil_mode=True, return_indices=True)
        return values + indices

    (finding,), _ = lowered(pool, "xnnpack")
    assert "indices" in finding.message and "ceil_mode" not in finding.message
    assert lowered(lambda y: F.max_pool2d(y, 3, ceil_mode=True), "xnnpack") == ([], False)
