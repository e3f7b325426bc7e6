import numpy as np
import pytest
import torch
import tosa_reference_model
from lowering import U55, U85, Model, caught, export, lower, named, outputs, quantize
from single_operators import delegates_of
from stateful import lowered
from torch import nn

import graphlint
from graphlint.formats.tosa_writer import tosa_bytes
from graphlint.ir.mirror import Mirror, Node, Ref, plain_specs
from graphlint.rewrite.editor import Editor
from graphlint.testing import assert_rule
from graphlint.toolchain.accuracy.tables import tables_for
from graphlint.toolchain.proof.lowering import attempt
from graphlint.tosa import wide_tables

RANDOM = torch.Generator().manual_seed(2)
X = 10 ** (3 * torch.rand(12, 1, 8, 16, generator=RANDOM) - 2)
#: Rows whose sizes span three decades.
ROWS = torch.randn(12, 1, 8, 16, generator=RANDOM) * X[..., :1].sqrt()
MODELS = {
    "log": (lambda m, x: x.log(), X),
    "rsqrt": (lambda m, x: torch.rsqrt(x), X),
    "sqrt": (lambda m, x: x.sqrt(), X),
    "reciprocal": (lambda m, x: x.reciprocal(), X),
    "division": (lambda m, x: m.ramp / x, X),
    "layer norm": (lambda m, x: m.norm(x), ROWS),
}


def decibels(wanted, got):
    wanted, got = np.array(wanted, float), np.array(got, float)
    return 10 * np.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())


def model_of(name):
    function, data = MODELS[name]
    return Model(function, norm=nn.LayerNorm(16), ramp=torch.linspace(1, 2, 16)).eval(), data


def in_int16(model, data, target):
    return quantize(torch.export.export(model, (data[0],)), target, zip(data), bits=16)


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_within_3_db_of_the_quantized_module(name, target):
    model, data = model_of(name)
    with graphlint.guard(fix=True) as report:
        program = in_int16(model, data, target)
        pte = lower(program, target).to_executorch().buffer
    simulator, wanted = graphlint.Simulator(pte), [model(x).detach() for x in data]
    module = decibels(wanted, [outputs(program, x)[0].detach() for x in data])
    file = decibels(wanted, [simulator.run(x)[0] for x in data])
    assert file > module - 3 and report.verdict == "agrees", report
    assert report.accuracy.sqnr == pytest.approx(file, abs=0.01)


@pytest.mark.parametrize("function", [lambda m, x: x.log10(), lambda m, x: (x * 3).round()])
def test_any_function_of_one_value_is_repaired(function):
    model = Model(function)
    with graphlint.guard(fix=True) as report:
        program = in_int16(model, X, U85)
        lower(program).to_executorch()
    module = decibels([model(x) for x in X], [outputs(program, x)[0] for x in X])
    assert report.accuracy.sqnr > module - 3 and not named(report, "constant-table"), report


def test_of_two_functions_within_a_step_each_table_gets_its_own():
    model = Model(lambda m, x, y: (x.log(), y.log()))
    calls = list(zip(X, X * 1.0001))
    with graphlint.guard(fix=True) as report:
        lower(quantize(torch.export.export(model, calls[0]), U85, calls, bits=16)).to_executorch()
    assert report.verdict == "agrees" and report.proved.operators == report.proved.of, report
    assert [(found.fixed, found.count) for found in named(report, "coarse-table")] == [(True, 2)]


def test_a_fixed_table_is_proved_beside_a_twin_that_is_left():
    model = Model(lambda m, x, y: (x.log(), y.log()))
    program = quantize(torch.export.export(model, (X[0], X[1])), U85, zip(X, X), bits=16)
    ((source, tosa),) = delegates_of(program)
    editor, (table, function) = Editor(tosa), tables_for(source, tosa)[0]
    editor.replace(table, wide_tables.build(editor, tosa.operand(table), function.values, table))
    assert attempt(source, editor.finish()).is_whole


def test_it_is_an_error_at_the_line_whichever_rules_run():
    program = in_int16(*model_of("log"), U55)
    assert "x.log()" in caught("coarse-table", lambda: lower(program, U55)).source.code
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard(ignore=["coarse-table"]):
        lower(program, U55)
    assert raised.value.report.verdict == "differs"


def test_a_table_that_costs_nothing_is_left_alone():
    def lowering(data):
        program = quantize(export(lambda m, x: torch.pow(x, -0.5), data), bits=16)
        return lambda: lower(program)

    assert_rule("coarse-table", fires=lowering(X[0]), quiet=lowering(X[0].clamp(4, 10)))


def test_every_figure_of_a_fix_is_the_files():
    mel = torch.rand(8, 16, generator=RANDOM).pow(4)
    model = Model(lambda m, x: torch.log(nn.functional.linear(x * x, m.mel) + 1e-6), mel=mel)
    data = torch.randn(24, 1, 16, generator=RANDOM) * torch.logspace(-2, 0, 24)[:, None, None]
    pte, report = lowered(model, data, fix=True, unsafe_fixes=True, ignore=("float-io",))
    file = decibels([model(x) for x in data], [graphlint.Simulator(pte).run(x)[0] for x in data])
    claims = [f.notes["measured"] for f in named(report, "accuracy-loss") if f.fixed]
    assert file > 17 and claims and f"; {file:.1f} dB" in claims[0], report


@pytest.mark.parametrize("seed", range(6))
def test_the_pieces_follow_any_function_at_every_input(seed):
    random, x = np.random.default_rng(seed), np.arange(-(2**15), 2**15)
    t = (x - random.integers(-3, 3) * 5000 * (seed > 2)) + 1e-9
    shapes = 1e6 / t, 6000 * np.log(abs(t)) - 30000, 32767 * np.tanh(t / 40)
    function = shapes[seed % 3].round().clip(-(2**15), 2**15 - 1).astype(np.int32)
    given = Node("x", "input", shape=(1, 2**16), dtype="int16")
    specs = plain_specs([given])
    editor = Editor(Mirror("tosa", "tosa", [given], (Ref("x"),), specs, specs))
    editor.set_output(0, wide_tables.build(editor, given, function, given))
    (got,), status = tosa_reference_model.run(tosa_bytes(editor.finish()), [x[None].astype("i2")])
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID
    assert abs(np.frombuffer(got.tobytes(), "i4") / 128 - function).max() <= 2


def test_a_table_behind_a_sparse_matrix_is_judged_against_the_float_model():
    """Weights that stand in for the float ones would leak a loud band into the quiet ones."""
    bank = nn.Linear(16, 16, bias=False)
    bank.weight.data = torch.eye(16)
    x = torch.rand(64, 16) * torch.tensor([300.0] + [1.0] * 15)
    program = export(lambda m, x: (m.bank(x) + 1).log(), x, bank=bank)
    with graphlint.guard(fix=True) as report:
        lower(quantize(program, bits=16)).to_executorch()
    assert [f.fixed for f in named(report, "coarse-table")] == [True] and report.accuracy.sqnr > 35
