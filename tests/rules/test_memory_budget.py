from pathlib import Path

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from lowering import U55, U85, caught, lower, lower_and_run, named, quantized, saved, simulated
from programs import widening
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def test_the_harness():
    large, small = (quantized(lambda m, x: x.tanh(), (rows, 64)) for rows in (64, 4))
    assert_rule(
        "memory-budget", fires=large, quiet=small, target=U85, arena_budget="8KiB", fixes=False
    )


def attention(m, x):
    return (x @ x.transpose(1, 2)).softmax(-1) @ x


@pytest.mark.parametrize(
    ("make", "target", "budget"),
    [(widening, U55, 80_000), (lambda _: quantized(attention, (4, 64, 8)), U85, 24_000)],
)
def test_a_budget_is_reached_with_the_same_bits(make, target, budget):
    program = make(target)
    stock = lower_and_run(program, target)[1]
    with graphlint.guard(fix=True, scratch_budget=budget, select=["memory-budget"]) as report:
        got = simulated(lower(program, target), program.example_inputs[0])
    assert [finding.fixed for finding in report.findings] == [True]
    assert report.memory.scratch <= budget < report.before.sram
    assert all(map(torch.equal, got, stock))


def test_a_budget_out_of_reach_names_the_peak_and_the_smallest_size():
    finding = caught("memory-budget", lambda: lower(widening(U55), U55), fix=True, sram_budget=999)
    assert "layers.1" in finding.notes["peak"] and "bytes" in finding.notes["smallest found"]


def dilated():
    layer = nn.Conv2d(32, 32, 3, padding=12, dilation=12)
    return quantized(lambda m, x: m.c(x), (1, 32, 49, 49), c=layer)


def lowered(program, options, **spec):
    partitioner = EthosUPartitioner(EthosUCompileSpec(U85, **spec))
    with graphlint.guard(**options) as report:
        pte = lower(program, partitioner=partitioner).to_executorch().buffer
    return report, pte


def test_a_fix_stays_within_budgets_outside_sram():
    program, mode = dilated(), {"memory_mode": "Dedicated_Sram_256KB"}
    stock, pte = lowered(program, {}, **mode)
    assert stock.memory.in_sram == ("fast_scratch",) and stock.memory.sram <= 256 * 1024
    assert stock.after.flash < stock.memory.file == len(pte)
    for budget in ({"scratch_budget": stock.memory.scratch}, {"flash_budget": len(pte) + 64}):
        fixed, shipped = lowered(program, {"fix": True, **budget}, **mode)
        assert fixed.memory.scratch <= budget.get("scratch_budget", 2**30)
        assert len(shipped) <= budget.get("flash_budget", 2**30)


def test_the_compile_specs_own_limit_is_a_budget():
    spec = {"memory_mode": "Shared_Sram", "max_scratch_size": 80_000}
    assert lowered(widening(U85), {"fix": True}, **spec)[0].memory.scratch <= 80_000


def test_weights_count_where_they_lie_in_sram(cli):
    saved(quantized(lambda m, x: m.fc(x), (1, 128), fc=nn.Linear(128, 128)))
    lowering = "lower", "model.pt2", "--target", U85, "--sram-budget", "8KiB", "--memory-mode"
    assert cli(*lowering, "Sram_Only").exit_code == 1
    result = cli(*lowering, "Shared_Sram")
    assert result.exit_code == 0 and "arena" in result.stdout


def test_flash_counts_the_blocks_in_a_ptd(cli):
    from executorch.backends.arm.ethosu.compile_spec import VelaExternalBlockPlacements

    placements = VelaExternalBlockPlacements(weight_data="weights")
    partitioner = EthosUPartitioner(EthosUCompileSpec(U85, external_block_placements=placements))
    program = quantized(lambda m, x: m.fc(x), (1, 128), fc=nn.Linear(128, 128))
    manager = lower(program, partitioner=partitioner).to_executorch()
    Path("m.pte").write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(".")
    assert len(manager.buffer) < 10_000
    assert named(graphlint.check("m.pte", flash_budget=10_000), "memory-budget")
    assert not named(graphlint.check("m.pte", flash_budget=30_000), "memory-budget")
