"""State that the toolchain loses without a word, over several calls on the real runtime."""

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from lowering import caught, export, lower, mended, named, on_runtime, quantize, saved

import graphlint
from graphlint.testing import assert_rule

CALLS = [(torch.full((1, 4), float(n)),) for n in (1, 2, 3, 4)]


def stateful(function, start=0.0):
    return export(function, (1, 4), **{name: torch.full((1, 4), start) for name in "ab"})


def firsts(results):
    return [round(result.flatten()[0].item(), 1) for result in results]


def run(program, config=None):
    return firsts(on_runtime(to_edge(program).to_executorch(config), CALLS))


def delay(m, x):
    y = m.b + 0
    m.b.copy_(m.a)
    m.a.copy_(x)
    return y


def delay_through_a_view(m, x):
    y = m.b + 0
    m.b.copy_(m.a[:].float())
    m.a.copy_(x)
    return y


def swap(m, x):
    old = m.a + x
    m.a[:] = m.b
    m.b.copy_(old)
    return m.a + 0


def cloned_delay(m, x):
    y = m.b + 0
    m.b.copy_(m.a.clone())
    m.a.copy_(x)
    return y


@pytest.mark.parametrize(
    ("function", "right"),
    [(delay, [0, 0, 1, 2]), (delay_through_a_view, [0, 0, 1, 2]), (swap, [0, 1, 2, 4])],
)
def test_missing_write_back(function, right):
    assert run(stateful(function)) != right
    caught("missing-write-back", lambda: run(stateful(function)))
    assert mended("missing-write-back", lambda: run(stateful(function))) == right
    assert (
        run(
            assert_rule(
                "missing-write-back", fires=stateful(function), quiet=stateful(cloned_delay)
            )
        )
        == right
    )
    functional = [stateful(f).run_decompositions() for f in (function, cloned_delay)]
    assert run(assert_rule("missing-write-back", fires=functional[0], quiet=functional[1])) == right


def accumulate(m, x):
    m.a.copy_(m.a + x)
    return m.a + 0


def cache(m, x):
    m.a[:, 1:] = x[:, 1:]
    return m.a + 1


@pytest.mark.parametrize(
    ("function", "right"),
    [
        (accumulate, [101, 103, 106, 110]),
        (lambda m, x: m.a.add_(x) + 0, [101, 103, 106, 110]),
        (cache, [101] * 4),
    ],
)
def test_initial_state_lost(function, right, tmp_path):
    assert run(stateful(function, 100.0)) != right
    caught("initial-state-lost", lambda: run(stateful(function, 100.0)))
    assert mended("initial-state-lost", lambda: run(stateful(function, 100.0))) == right
    in_the_file = named(
        graphlint.check(saved(stateful(function, 100.0), tmp_path / "m.pt2")), "initial-state-lost"
    )
    assert [finding.severity for finding in in_the_file] == ["warning"]


def test_state_that_starts_at_zero_or_is_stored_is_quiet():
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["b_a"])])
    with graphlint.guard() as report:
        assert run(stateful(accumulate)) == [1, 3, 6, 10]
        assert run(stateful(accumulate, 100.0), config)[0] == 101
    assert not report.findings


def added(m, x):
    m.a.add_(x)
    return m.a + x


def shifted(m, x):
    m.a[:, :2] = m.a[:, :2] + x[:, :2]
    return m.a + x


def row(m, x):
    m.a[0].add_(x[0]).mul_(1.0)
    return m.a + x


def survives(m, x):
    m.a.copy_(m.a + x)
    return m.a + x


def quantized_and_run(program):
    """Calibration has to see the state grow."""
    converted = quantize(program, runs=[(torch.ones(1, 4),)] * 4)
    module = converted.module()
    return converted, firsts([module(torch.ones(1, 4)) for _ in range(3)])


@pytest.mark.parametrize("function", [added, shifted, row])
def test_state_lost_in_quantization(function, cli):
    saved(stateful(function), "float.pt2")
    broken, stock = quantized_and_run(stateful(function))
    assert len(set(stock)) == 1
    result = cli("diff", "float.pt2", saved(broken))
    assert result.exit_code == 1
    assert "error[state-lost-in-quantization]" in result.stdout

    caught("state-lost-in-quantization", lambda: quantized_and_run(stateful(function)))
    assert mended("state-lost-in-quantization", lambda: quantized_and_run(stateful(function)))[
        1
    ] == [2, 3, 4]
    rewritten = assert_rule(
        "state-lost-in-quantization", fires=stateful(function), quiet=stateful(survives)
    )
    converted, results = mended("calibration-state", lambda: quantized_and_run(rewritten))
    assert results == [2, 3, 4]
    assert lower(converted).exported_program().graph_signature.buffers_to_mutate


def test_calibration_state_is_reported_and_a_surviving_update_is_not():
    with graphlint.guard() as report:
        quantized_and_run(stateful(survives))
    assert [(finding.rule, finding.severity) for finding in report.findings] == [
        ("calibration-state", "warning")
    ]


def test_two_models_in_one_guard_keep_their_own_state():
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u85-256"))
    quantizer.set_global(get_symmetric_quantization_config())
    with graphlint.guard(fix=True):
        prepared = [
            prepare_pt2e(stateful(survives, start).module(check_guards=False), quantizer)
            for start in (1.0, 50.0)
        ]
        for module in prepared:
            module(*CALLS[0])
        assert firsts(convert_pt2e(module).a for module in reversed(prepared)) == [50, 1]
