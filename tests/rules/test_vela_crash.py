import tempfile

import pytest
from lowering import (
    U55,
    assert_close,
    caught,
    delegates,
    export,
    lower,
    lower_and_run,
    mended,
    outputs,
    quantize,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule


def test_a_vela_segfault_is_a_finding_and_its_slice_is_rewritten(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def function(m, x):
        q, k, _ = m.fc(x).reshape(2, 4, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        return (q * 0.3) @ k.transpose(-2, -1)

    program = quantize(export(function, (2, 4, 16), fc=nn.Linear(16, 48)), U55)
    finding = caught("vela-crash", lambda: lower(program, U55))
    assert "SIGSEGV" in finding.message
    assert "SLICE" in finding.notes["operators"]
    assert not list(tmp_path.rglob("*.tosa"))
    assert_close(mended("vela-crash", lambda: lower_and_run(program, U55))[1], outputs(program))


@pytest.mark.parametrize("shape", [(1, 4, 1, 6), (2, 4, 5, 1)])
def test_transposed_convolutions_that_vela_refuses_are_rewritten(shape):
    layers = nn.Sequential(*(nn.ConvTranspose2d(4, 4, 3, 2, 1) for _ in range(2)))
    program = quantize(export(lambda m, x: m.up(x), shape, up=layers), U55)
    assert (
        "TRANSPOSE_CONV2D" in caught("vela-crash", lambda: lower(program, U55)).notes["operators"]
    )
    edge, got = mended("vela-crash", lambda: lower_and_run(program, U55))
    assert delegates(edge) == 1
    assert_close(got, outputs(program))


def test_the_harness():
    fires, quiet = (
        quantized(lambda m, x: m.up(x), (1, 4, rows, 6), up=nn.ConvTranspose2d(4, 4, 3, 2, 1))
        for rows in (1, 6)
    )
    assert_rule("vela-crash", fires=fires, quiet=quiet, target=U55)


def test_a_linear_layer_too_deep_for_u55_is_split():
    program = quantized(lambda m, x: m.fc(x), (1, 75264), target=U55, fc=nn.Linear(75264, 2))
    assert_close(mended("vela-crash", lambda: lower_and_run(program, U55))[1], outputs(program))
