import pytest
from lowering import (
    caught,
    lower,
    mended,
    saved,
)
from programs import (
    quantized_and_run,
    stateful,
    survives,
)

from graphlint.testing import assert_rule


def added(m, x):
    m.a.add_(x)
    return m.a + x


def shifted(m, x):
    m.a[:, :2] = m.a[:, :2] + x[:, :2]
    return m.a + x


def row(m, x):
    m.a[0].add_(x[0]).mul_(1.0)
    return m.a + x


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
