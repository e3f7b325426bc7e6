import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from lowering import (
    assert_close,
    caught,
    export,
    live_on,
    lower,
    lower_and_run,
    mended,
    named,
    outputs,
    quantize,
    quantized,
    run_lowered,
)
from torch import nn

import graphlint
from graphlint.formats.tosa import read_tosa
from graphlint.testing import assert_rule


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: (y := m.fc(x), y),
        lambda m, x: (x, m.fc(x), x),
        lambda m, x: {"a": (y := m.fc(x).relu()), "b": [y, y]},
    ],
)
@pytest.mark.parametrize("make", [export, quantized])
def test_a_tensor_returned_twice_is_a_warning_and_the_fixed_program_lowers(function, make):
    program = make(function, (1, 4), fc=nn.Linear(4, 4))
    assert {f.severity for f in named(graphlint.check(program), "duplicate-output-slot")} == {
        "warning"
    }
    fixed = assert_rule(
        "duplicate-output-slot", fires=program, quiet=export(lambda m, x: (x + 1, x + 2), (2,))
    )
    fixed = quantize(fixed) if make is export else fixed
    assert_close(lower_and_run(fixed)[1], outputs(program))


def test_a_buffer_that_is_updated_and_returned_is_no_duplicate():
    program = export(lambda m, x: m.h.add_(x), (2,), h=torch.zeros(2)).run_decompositions()
    assert not named(graphlint.check(program), "duplicate-output-slot")


def lower_in_float(program):
    return lower(program, partitioner=TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP")))


@pytest.mark.every_release
@live_on((1, 1), (1, 2))
def test_collapsed_slots_are_blamed_on_the_merging_pass():
    program = export(lambda m, x: (x.relu(), x.relu(), x + x), (1, 2, 4, 4))
    stock = read_tosa(
        bytes(
            lower_in_float(program).exported_program().graph_module.lowered_module_0.processed_bytes
        )
    )
    assert len(set(stock.outputs)) == 2

    finding = caught("duplicate-output-slot", lambda: lower_in_float(program))
    assert (finding.stage, finding.introduced_by) == ("tosa", "FuseDuplicateUsersPass")
    assert "return" in finding.notes["after"]

    edge = mended("duplicate-output-slot", lambda: lower_in_float(program))
    assert_close(run_lowered(edge, program.example_inputs[0]), outputs(program), steps=0)
