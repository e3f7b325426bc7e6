"""What is not proved is tested on forced operands. A fault comes with a counterexample, and no right operator gets one."""

import random
import re
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import operator_proofs
import plants
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUBackend
from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import U85, export, lower, quantize
from planted import lowered as report_on
from single_operators import lowered
from torch import nn
from torch.nn import functional as F
from tosa_faults import FAULTS, written
from tosa_serializer import TosaSerializer

import graphlint
from graphlint.compat.programs import with_own_weights
from graphlint.errors import Declined
from graphlint.formats.tosa import read_tosa
from graphlint.ir.bias import bias
from graphlint.ir.counterexample import Operand, fewest
from graphlint.native.worker import shared_worker
from graphlint.settings import Settings
from graphlint.toolchain.driver import links
from graphlint.toolchain.proof import source
from graphlint.toolchain.verify.delegates import Lowered
from graphlint.tosa.ops import array, constant


@pytest.fixture(autouse=True)
def no_search_for_the_guilty_pass(monkeypatch):
    monkeypatch.setattr(links, "MAX_SUSPECTS", 0)


def in_first(kind, op):
    def plant(graph):
        tries = (FAULTS[kind](graph, n, random.Random(3)) for n in graph.nodes if n.op == op)
        return next(filter(None, tries))

    return plant


def in_each_layer(kind):
    def plant(graph):
        for name in [node.name for node in graph.nodes if node.op == "conv2d"]:
            graph = FAULTS[kind](graph, graph[name], None)
        return graph

    return plant


def in_table(place, change):
    def changed(node):
        if node.op != "table":
            return node
        table = array(node.args["table"]).copy()
        table[place] = change(table[place].astype(int)).astype(table.dtype)
        return replace(node, args={**node.args, "table": constant(table)})

    return lambda graph: graph.with_nodes(changed)


def one_more(graph):
    def changed(node):
        if node.op != "const":
            return node
        return replace(node, args={"value": constant(array(node.args["value"]) + 1)})

    return graph.with_nodes(changed)


def planted(plant, place):
    """In the TOSA that Arm's passes give, or in what Vela makes of it."""

    def changed(data):
        return written(plant(read_tosa(bytes(data), "forward")))

    if place == "TOSA":
        serialize = TosaSerializer.serialize
        return patch.object(TosaSerializer, "serialize", lambda own: changed(serialize(own)))
    compile_tosa = EthosUBackend._compile_tosa_flatbuffer
    miscompile = staticmethod(
        lambda tosa, *rest, **more: compile_tosa(changed(tosa), *rest, **more)
    )
    return patch.object(EthosUBackend, "_compile_tosa_flatbuffer", miscompile)


def error_of(name, planting):
    function, given, layer, bits = MODELS[name]
    torch.manual_seed(0)
    program = export(function, given, **({"f": layer()} if layer else {}))
    with planting, pytest.raises(graphlint.LintError) as raised, graphlint.guard():
        lower(quantize(program, bits=bits), U85).to_executorch()
    assert raised.value.report.verdict == "differs"
    (error,) = raised.value.report.errors
    return error


def layers():
    return nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(9)))


IMAGE, IDS = (1, 4, 6, 6), torch.tensor([[3, 1, 4, 1]], dtype=torch.int32)
#: The function, its input, its layer, and the bits of its activations.
MODELS = {
    "clamp": (lambda m, x: F.hardtanh(x, -9, 2.5) - x, torch.linspace(-3, 3, 8), None, 8),
    "tanh": (lambda m, x: x.tanh(), torch.linspace(-4, 4, 8), None, 8),
    "wide tanh": (lambda m, x: m.f(x).tanh(), (2, 4), lambda: nn.Linear(4, 4), 16),
    "softmax": (lambda m, x: x.softmax(-1), (2, 64), None, 8),
    "norm": (lambda m, x: m.f(x), (4, 16), lambda: nn.LayerNorm(16), 8),
    "embedding": (lambda m, x: m.f(x), IDS, lambda: nn.Embedding(20_000, 4), 8),
    "layers": (lambda m, x: m.f(x), IMAGE, layers, 8),
    "matmul": (lambda m, x: x @ x.transpose(1, 2), (1, 4, 16), None, 8),
    "head": (lambda m, x: m.f(x).sigmoid(), (1, 8), lambda: nn.Linear(8, 1), 8),
    "one number": (lambda m, x: x.tanh(), torch.tensor([2.0]), None, 16),
    "integers": (lambda m, x: x == 30_000, IDS, None, 8),
    "sum": (lambda m, x: x.sum(1) / 2, (40, 512), None, 8),
}


@pytest.mark.parametrize(
    ("model", "plant", "place"),
    [
        ("clamp", in_first("clamp", "clamp"), "TOSA"),
        ("tanh", in_table(-1, lambda own: own + 1), "TOSA"),
        ("softmax", in_table(slice(None), lambda own: own + (own < 127)), "TOSA"),
        ("norm", in_table(slice(64), np.zeros_like), "TOSA"),
        *(("embedding", in_first("embedding row", "gather"), at) for at in ("TOSA", "Vela")),
        *(("wide tanh", in_table(300, lambda own: own - 2336), at) for at in ("TOSA", "Vela")),
        ("wide tanh", in_table(slice(None), lambda own: own + (own < 32767)), "TOSA"),
        ("wide tanh", in_table(-1, lambda own: own - 99), "TOSA"),
        ("layers", in_each_layer("bias"), "TOSA"),
        ("layers", in_each_layer("truncation"), "TOSA"),
        ("layers", in_first("multiplier", "rescale"), "TOSA"),
        ("layers", in_first("weight", "conv2d"), "TOSA"),
        ("matmul", in_first("zero point", "matmul"), "TOSA"),
        *(("head", in_table(at, lambda own: own - 50), "TOSA") for at in (200, 201)),
        ("head", in_table(202, lambda own: own - 50), "Vela"),
        ("one number", in_table(400, lambda own: own - 3000), "TOSA"),
        *(("integers", one_more, at) for at in ("TOSA", "Vela")),
        ("sum", in_first("wrap", "reduce_sum"), "TOSA"),
    ],
)
def test_a_fine_fault_is_stopped_by_a_default_guard(model, plant, place):
    error = error_of(model, planted(plant, place))
    assert error.source.line == MODELS[model][0].__code__.co_firstlineno
    assert re.search(r"is -?\w.*, and should be -?\w", error.notes["counterexample"])


def test_a_counterexample_has_the_operand_and_both_results():
    error = error_of("tanh", planted(in_table(-1, lambda own: own + 1), "TOSA"))
    operand, results = error.notes["counterexample"].splitlines()
    assert error.message.startswith("in TOSA, the result of tanh")
    assert operand.startswith("the operand is 127 (= ")
    assert re.fullmatch(r"the result at \[\d\] is -128 \(= .*\), and should be 12[67].*", results)


def test_a_counterexample_from_a_whole_run_has_the_elements_that_were_read():
    class Adding(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            other = ops.edge.aten.add.Tensor if op == ops.edge.aten.mul.Tensor else op
            return super().call_operator(other, args, kwargs, meta)

    program = export(lambda m, x, y: x * y, torch.tensor([0.0, 1]), torch.tensor([9.0, 2]))
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard():
        to_edge(program).transform([Adding()])
    assert raised.value.report.links["edge"].counterexample.splitlines() == [
        "the first operand is 0 at [0]",
        "the second operand is 9 at [0]",
        "output 0 at [0] is 9, and should be 0",
    ]


def test_a_product_that_saturates_where_tosa_wraps_is_no_miscompile():
    program = export(lambda m, x, y: x.sum(-1, keepdim=True) * y, (4, 8), (4, 8))
    with graphlint.guard(fix=True) as report:
        lower(quantize(program, bits=16), U85).to_executorch()
    assert report.verdict == "agrees"
    assert "miscompiled-delegate" not in {finding.rule for finding in report.findings}


def test_the_roundings_of_a_difference_of_near_values_are_no_fault():
    torch.manual_seed(0)
    program = export(lambda m, x, y: x - y, x := 999 * torch.randn(16, 32), x + torch.randn(16, 32))
    with graphlint.guard() as report:
        lower(quantize(program, bits=16), U85).to_executorch()
    assert report.verdict == "agrees" and not report.links["tosa"].proved


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_an_inner_bias_on_xnnpack_is_held_to_less_than_a_step(steps):
    preprocess = XnnpackBackend.preprocess

    def miscompile(program, specs):
        program = with_own_weights(program)
        plant = plants.Plant("XNNPACK", "bias", random.Random(0))
        plant.hold(program)
        inner = [n for n in program.graph.nodes if "convolution" in n.name][4]
        for _ in range(steps):
            plants.one_step_more(inner, plant.stored)
        return preprocess(program, specs)

    torch.manual_seed(0)
    with patch.object(XnnpackBackend, "preprocess", staticmethod(miscompile)) if steps else nullcontext():  # fmt: skip
        settings = Settings("xnnpack")
        report = report_on(layers().eval(), (torch.randn(IMAGE),), settings, None)
    assert report.verdict == ("differs" if steps else "agrees")
    assert all("should be" in error.notes["counterexample"] for error in report.errors)


@pytest.mark.parametrize(
    ("name", "bits"),
    [(name, 8) for name in ("masked_fill", "softmax", "sums in a row", "maximum", "conv2d, relu", "where")]
    + [(name, 16) for name in ("residual", "tanh", "sums in a row")],
)  # fmt: skip
def test_a_right_operator_that_has_no_proof_gets_no_counterexample(name, bits, monkeypatch):
    def no_proof(*_):
        raise Declined("no proof")

    draw = operator_proofs.OPERATORS.get(name, lambda _: nn.Tanh())
    ((graph, tosa),) = lowered(draw, 35, bits)
    monkeypatch.setattr(source, "result_of", no_proof)
    call = [
        torch.randint(3, node.shape).to(getattr(torch, node.dtype)) for node in graph.user_inputs
    ]
    delegate = Lowered(graph, tosa, None, shared_worker())
    assert delegate.require_alike([call]) is False


@pytest.mark.parametrize(
    ("rounding", "is_biased"),
    [(np.round, False), (lambda x: np.floor(x + 0.5), False), (np.floor, True), (lambda x: np.round(x * 1.02), True)],
)  # fmt: skip
def test_bias_is_told_from_rounding(rounding, is_biased):
    exact = np.random.default_rng(0).integers(-(2**12), 2**12, (64, 64)) / 32
    assert bool(bias(exact, rounding(exact), rounding(exact) - exact.round())) == is_biased


def test_equal_values_that_err_alike_are_no_bias():
    assert not bias(np.full(999, 0.4), np.ones(999), np.ones(999))


def test_an_operand_is_cut_down_to_the_values_that_matter():
    values = np.arange(1, 61).reshape(3, 4, 5)
    needed, idle = fewest([Operand(values)] * 2, lambda own: own[0][1, 1:3, 4].all())
    assert (str(needed), str(idle)) == (
        "is 30, 35 at [1, 1:3, 4], and 0 elsewhere",
        "is 0 everywhere",
    )
