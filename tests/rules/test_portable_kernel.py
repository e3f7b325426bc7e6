import pytest
import torch
import torch.nn.functional as F
from graphlint_checks.portable_kernel import _OPERATORS
from lowering import export, named
from torch import nn

import graphlint
from graphlint.commands import tasks
from graphlint.ir.operators import DATA_MOVEMENT, canonical
from graphlint.settings import Settings
from graphlint.testing import assert_rule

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

    (finding, *_), _ = lowered(pool, "xnnpack")
    assert "indices" in finding.message and "ceil_mode" not in finding.message
    assert lowered(lambda y: F.max_pool2d(y, 3, ceil_mode=True), "xnnpack") == ([], False)


def test_every_operator_on_a_portable_kernel_has_its_reason(tmp_path):
    def function(m, x):
        y = torch.atan2(x, x.sin())
        y = y.softmax(0)
        return y + 1

    report = graphlint.Report()
    pte = tasks.lower({"forward": export(function, (4, 6))}, Settings("xnnpack"), report)
    atan2, softmax, add = named(report, "portable-kernel")
    assert "XNNPACK has no such operator" in atan2.message and "atan2" in atan2.source.code
    assert "dim must be the last dim" in softmax.message
    assert "int64" in add.message and "`x + 1.0`" in add.notes["help"]
    (tmp_path / "m.pte").write_bytes(pte)
    in_the_file = {f.operator for f in graphlint.check(tmp_path / "m.pte").findings}
    assert in_the_file >= {"atan2", "softmax"} and "sin" not in in_the_file


def test_a_float_constant_stays_on_the_fast_path():
    programs = (export(f, (4, 6)) for f in (lambda m, x: x.sin() + 1, lambda m, x: x.sin() + 1.0))
    assert_rule("portable-kernel", **dict(zip(("fires", "quiet"), programs)), target="xnnpack")


def test_a_float_operator_on_cortex_m_is_one_finding():
    program = export(lambda m, x: m.fc(m.fc(x).sin()), (2, 4), fc=nn.Linear(4, 4))
    calls, report = [("forward", program.example_inputs[0])], graphlint.Report()
    tasks.lower({"forward": program}, Settings("cortex-m"), report, calibration=calls)
    assert [f.rule for f in report.findings if f.operator == "sin"] == ["portable-kernel"]


def test_no_operator_of_xnnpacks_is_called_missing():
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS

    taken = {canonical(f"aten.{config.target_name}") for config in ALL_PARTITIONER_CONFIGS}
    computing = {op for op in taken - DATA_MOVEMENT if "quant" not in op and "qparams" not in op}
    assert computing <= set(_OPERATORS["XNNPACK"])


def test_a_file_gives_the_lowerings_reason_for_a_softmax(tmp_path):
    program = export(lambda m, x: m.conv(x).softmax(2), (1, 3, 6, 6), conv=nn.Conv2d(3, 4, 3))
    calls, report = [("forward", program.example_inputs[0])], graphlint.Report()
    (tmp_path / "m.pte").write_bytes(tasks.lower({"forward": program}, Settings("cortex-m"), report, calibration=calls))  # fmt: skip
    for own in (report, graphlint.check(tmp_path / "m.pte")):
        assert "last axis" in named(own, "portable-kernel")[0].message
