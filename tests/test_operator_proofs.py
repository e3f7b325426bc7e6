"""Each quantized operator is proved near its TOSA for all operands, or else named. No wrong one is proved."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import operator_proofs
import pytest
import torch
from lowering import U55, U85, export, lower, quantize, quantized, saved
from single_operators import COMPOUND, SIMPLE, lowered
from torch import nn
from torch.nn import functional as F

import graphlint
from graphlint.findings import Proved, Results
from graphlint.reports.text import verdicts
from graphlint.toolchain.proof import arithmetic
from graphlint.toolchain.proof.lowering import attempt
from graphlint.tosa import reference
from graphlint.tosa.ops import array, constant

NAMES = list(operator_proofs.OPERATORS)
IN_INT16 = "conv2d, relu", "matmul", "sub", "mul by a constant", "sum", "sums in a row", "residual"


@pytest.mark.parametrize(
    ("name", "bits"), [*((name, "8") for name in NAMES), *((name, "16") for name in IN_INT16)]
)
def test_a_drawn_operator_is_proved_and_no_change_that_takes_it_too_far(name, bits, monkeypatch):
    monkeypatch.setattr(operator_proofs, "CHANGES", 4)
    outcome = operator_proofs.judge(NAMES.index(name), bits)
    assert outcome.verdict == "proved", outcome.detail


@cache
def delegate(name, bits=8):
    draws = SIMPLE | COMPOUND | {
        "tanh": lambda _: nn.Tanh(),
        "hardtanh": lambda _: lambda x, y, at: F.hardtanh(x, -0.5, 0.5) - x,
        "convolution": lambda _: nn.Conv2d(4, 4, 3, padding=1),
        "relu, then add": lambda _: (lambda w: lambda x, y, at: F.conv2d(x, w).relu() + y)(torch.randn(4, 4, 1, 1)),
    }  # fmt: skip
    (pair,) = lowered(draws[name], 0, bits)
    return pair


def edited(tosa, kind, argument, change):
    """The first such operator, with a constant changed in place by `change`."""
    node = next(node for node in tosa.nodes if node.target == f"tosa.{kind}")
    old = node.args[argument]
    values = np.frombuffer(old, node.dtype).copy() if isinstance(old, bytes) else array(old).copy()
    change(values.reshape(-1))
    new = values.tobytes() if isinstance(old, bytes) else constant(values)
    return tosa.with_nodes(lambda n: replace(n, args={**n.args, argument: new}) if n is node else n)


def adding(amount, at=slice(None)):
    def change(values):
        values[at] += np.array(amount).astype(values.dtype)

    return change


def shrinking(share):
    def change(values):
        values -= (values * share).astype(values.dtype)

    return change


@pytest.mark.parametrize(
    ("name", "bits", "kind", "argument", "change", "reason"),
    [
        ("hardtanh", 8, "CLAMP", "max_val", adding(1, 0), "other operands"),
        ("tanh", 8, "TABLE", "table", adding(1, -1), "no table is nearer to it than 255"),
        ("softmax", 8, "TABLE", "table", adding(1, slice(128)), "no table is nearer"),
        ("tanh", 16, "TABLE", "table", adding(2, 300), "no table is nearer"),
        ("embedding", 8, "CONST", "value", adding(1, 7), "could not match"),
        ("convolution", 8, "CONV2D", "bias", adding(1, 2), "other operands or constants"),
        ("convolution", 8, "CONV2D", "weight", adding(-1, 77), "could not match"),
        ("convolution", 8, "RESCALE", "multiplier", shrinking(0.01), "is 1% off"),
        ("convolution", 8, "RESCALE", "output_zp", adding(1), "may be 1.50 steps off"),
        ("matmul", 8, "MATMUL", "b_zp", adding(1), "other operands"),
        ("add", 16, "RESCALE", "multiplier", shrinking(2**-16), "is 0.0015% off"),
    ],
)
def test_a_small_fault_is_not_proved(name, bits, kind, argument, change, reason):
    source, tosa = delegate(name, bits)
    assert attempt(source, tosa).is_whole
    wrong = attempt(source, edited(tosa, kind, argument, change))
    assert not wrong.is_whole and all(reason in why for why in wrong.unproved.values())


def test_a_clamp_that_is_an_activation_may_not_be_left_out():
    source, tosa = delegate("relu, then add", 16)
    assert not attempt(source, tosa).unproved
    assert attempt(source, edited(tosa, "CLAMP", "min_val", adding(-(2**15), 0))).unproved


def guarded(program, target=U85, **options):
    with graphlint.guard(**options) as report:
        lower(program, target).to_executorch()
    return report


def last_line(report):
    return str(report).rstrip().rpartition("Verdict: ")[2]


@pytest.mark.parametrize("target", [U55, U85])
def test_a_lowering_is_proved_on_both_links_with_no_run_of_the_reference_model(target, monkeypatch):
    monkeypatch.delattr(reference, "outputs")
    layers = nn.Conv2d(4, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.LayerNorm(3), nn.Softmax(-1)
    program = quantized(lambda m, x: m.f(x), (1, 4, 8, 8), f=nn.Sequential(*layers), target=target)
    report = guarded(program, target, fix=True)
    assert report.proved.operators == report.proved.of > len(layers)
    assert report.links["tosa"].proved and report.links["pte"].proved
    assert last_line(report) == "agrees: proved for all inputs"


def test_the_proof_goes_on_after_an_operator_that_is_only_tested(monkeypatch):
    monkeypatch.delitem(arithmetic.ARITHMETIC, "avg_pool2d")

    def model(m, x):
        pooled = F.avg_pool2d(m.first(x), 2)
        return m.last(pooled).sigmoid()

    parts = {"first": nn.Conv2d(4, 8, 3), "last": nn.Conv2d(8, 4, 1)}
    report = guarded(quantized(model, (1, 4, 8, 10), **parts))
    line = model.__code__.co_firstlineno + 1
    assert report.proved == Proved(
        3, 4, (f"avg_pool2d at test_operator_proofs.py:{line} (graphlint has no proof for this avg_pool2d)",)
    )  # fmt: skip
    assert report.links["tosa"].proved is False and not report.errors
    assert last_line(report).startswith("agrees: 3 of 4 operators proved for all inputs. Only tested: avg")  # fmt: skip


@pytest.mark.parametrize(("length", "may_overflow"), [(2**16 - 8, False), (2**16 + 8, True)])
def test_a_sum_that_can_overflow_is_named(length, may_overflow):
    total = lambda _: lambda x, y, at: x.view(1, -1).repeat(1, 228)[:, :length].sum(1)  # noqa: E731
    (pair,) = lowered(total, 0, 16)
    proof = attempt(*pair)
    assert proof.is_whole and ["beyond" in why for why in proof.unproved.values()] == [True] * may_overflow  # fmt: skip


def test_a_product_with_a_sum_that_is_not_clamped_may_overflow():
    weights = torch.randn(4, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    (pair,) = lowered(lambda _: lambda x, y, at: F.conv2d(x, weights, padding=1) * y, 0, 16)
    proof = attempt(*pair)
    assert proof.is_whole and "a product beyond 32 bits" in "".join(proof.unproved.values())


def test_a_value_that_tosa_rounds_in_two_ways_is_proved():
    weights = torch.randn(4, 4, 1, 1, generator=torch.Generator().manual_seed(0)) / 4
    zeros = torch.zeros(4, 1, 1)

    def model(x, y, at):
        first = F.conv2d(x / 8, weights)
        return F.conv2d(first, weights), F.conv2d(first + zeros, weights.flip(0))

    (pair,) = lowered(lambda _: model, 0, 16)
    assert attempt(*pair).is_whole


def test_twins_of_which_one_is_fused_with_its_operand_are_proved():
    def model(m, x, y):
        total = x + y
        return total - y, total.flip(0).flip(0) - y

    assert guarded(quantize(export(model, (4, 8), (4, 8)), bits=16)).links["tosa"].proved


def test_a_coarse_int16_table_is_named_and_its_finer_pieces_are_proved():
    x = torch.linspace(0.003, 7, 4096).view(64, 64)
    program = quantize(export(lambda m, x: x.rsqrt(), x), bits=16)
    ((source, tosa),) = lowered(COMPOUND["rsqrt"], 0, 16)
    (why,) = attempt(source, tosa).unproved.values()
    assert "steps off between its points" in why
    report = guarded(program, fix=True, unsafe_fixes=True)
    assert any(finding.rule == "coarse-table" and finding.fixed for finding in report.findings)
    assert report.proved == Proved(1, 1)


def test_a_piece_of_a_finer_table_is_not_taken_for_a_sum_that_was_fused():
    program = export(
        lambda m, x: F.layer_norm(m.f(x / 50).permute(0, 2, 3, 1), (8,), eps=1e-6),
        (1, 3, 8, 8), f=nn.Conv2d(3, 8, 2, 2),
    )  # fmt: skip
    report = guarded(quantize(program, bits=16), fix=True)
    assert any(finding.rule == "coarse-table" and finding.fixed for finding in report.findings)
    assert report.verdict == "agrees"


def test_a_table_that_is_left_over_does_not_speak_against_a_proof():
    def model(m, x):
        normal = F.layer_norm(m.f(x).permute(0, 2, 3, 1), (8,))
        return F.layer_norm(normal, (8,)) + F.layer_norm(normal + m.nothing * normal.relu(), (8,))

    program = export(model, (1, 3, 8, 8), f=nn.Conv2d(3, 8, 2, 2), nothing=torch.zeros(8))
    assert guarded(quantize(program, bits=16), ignore=["coarse-table"]).verdict == "agrees"


def test_operators_on_the_cpu_are_named_in_text_and_json(cli):
    model = saved(quantized(lambda m, x: m.fc(x).topk(2).values, (4, 8), fc=nn.Linear(8, 8)))
    arguments = "verify", model, "--target", U85
    assert (
        "agrees: proved for all inputs on the NPU. Only tested: topk on" in cli(*arguments).stdout
    )
    (report,) = json.loads(cli(*arguments, "--output-format", "json").stdout)["files"]
    assert report["proved"] == {"operators": 1, "of": 1, "tested": ["topk on the CPU"]}


def test_a_long_list_of_tested_operators_is_cut_short():
    report = Results(proved=Proved(0, 9, tuple("abcde")))
    report.note_link("pte", graphlint.findings.Link("agrees"))
    assert next(verdicts([report])).endswith("agrees. Only tested: a; b; c; and 2 more")


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_negative_index_that_lands_in_the_row_before_is_not_proved(is_constant):
    rows = torch.tensor([1, 2, 3], dtype=torch.int32)
    parts = {"last": -torch.ones(3, dtype=torch.int32), "rows": rows}
    picks = (lambda m, x, n: x[n + 1, m.last]) if is_constant else lambda m, x, n: x[m.rows, n - 1]
    program = quantized(picks, (4, 5), rows - 1, **parts)
    with pytest.raises(graphlint.LintError) as raised:
        guarded(program)
    assert raised.value.report.links["tosa"].outcome == "differs"


@pytest.mark.parametrize(
    "pick",
    [
        lambda mask, at: mask[at],
        lambda mask, at: mask.index_select(0, at),
    ],
)
def test_rows_of_a_mask_are_proved_and_those_of_another_are_not(pick):
    def lowering(diagonal):
        mask = torch.ones(4, 4, dtype=torch.bool).tril(diagonal)
        return lowered(lambda _: lambda x, y, at: pick(mask, at), 0, 8)[0]

    (source, right), (_, wrong) = lowering(0), lowering(1)
    assert not attempt(source, right).unproved and attempt(source, wrong).unproved


def test_a_true_among_integers_is_one():
    def filling(value):
        return lowered(lambda _: lambda x, y, at: at.masked_fill(at > 1, value), 0, 8)[0]

    (source, right), (_, wrong) = filling(True), filling(-1)
    assert not attempt(source, right).unproved and attempt(source, wrong).unproved


def test_a_quantize_that_may_overflow_counts_as_not_proved():
    report = guarded(
        quantized(lambda m, x, n: n.float().sigmoid() + x, (3,), torch.arange(3).int())
    )
    assert report.links["tosa"].proved is False and report.proved.operators < report.proved.of
