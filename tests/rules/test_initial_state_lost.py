import pytest
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from lowering import (
    caught,
    mended,
    named,
    saved,
)
from programs import (
    run,
    stateful,
)

import graphlint
from graphlint.testing import assert_rule

STORING = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["b_a"])])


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


def test_state_that_is_stored_is_quiet():
    with graphlint.guard() as report:
        assert run(stateful(accumulate), STORING) == [1, 3, 6, 10]
        assert run(stateful(accumulate, 100.0), STORING)[0] == 101
    assert not report.findings


def test_the_harness():
    results = assert_rule(
        "initial-state-lost",
        fires=lambda: run(stateful(accumulate, 100.0)),
        quiet=lambda: run(stateful(accumulate), STORING),
    )
    assert results == [101, 103, 106, 110]
