"""A large graph is priced by sections and proved once. Here a small one counts as large."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from lowering import U55, U85, lower, lower_and_run, named, quantized, simulated, tosa_capture
from streams import oracle_for
from torch import nn

import graphlint
from graphlint import api
from graphlint.analysis import by_heads
from graphlint.formats.tosa import read_tosa
from graphlint.ir.edit import Edit
from graphlint.native.worker import Worker, shared_worker
from graphlint.rewrite.editor import Editor
from graphlint.toolchain.steps import tosa as step
from graphlint.toolchain.verify import delegates
from graphlint.tosa import interpreter, ops, probes, reference
from graphlint.tosa.sections import sections
from graphlint.tosa.windows import structure
from graphlint.vela import by_sections, verdict
from graphlint.vela.oracle import Oracle


@pytest.fixture(autouse=True)
def _all_is_large(monkeypatch):
    monkeypatch.setattr(probes, "_LARGE", 0)
    monkeypatch.setattr(by_sections, "_START", 0)


def stack(m, x):
    for layer in m.layers:
        x = x + layer(x).softmax(-1)
    return x


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    return quantized(stack, (1, 40, 96), layers=nn.ModuleList(nn.Linear(96, 96) for _ in range(5)))


@pytest.fixture(scope="module")
def stock(program):
    with tosa_capture() as sources:
        edge = lower(program)
    return read_tosa(*sources.values()), simulated(edge, program.example_inputs[0])


def test_one_proof_no_second_compile_and_no_reference_model(program, stock, monkeypatch, capsys):
    jobs, call = Counter(), Worker._call
    monkeypatch.setattr(Worker, "_call", lambda *a: jobs.update([a[1]]) or call(*a))
    monkeypatch.setattr(verdict, "verdict_on", None)
    monkeypatch.setattr(api, "_PROGRESS_SECONDS", 0.01)
    with graphlint.guard(fix=True) as report:
        got = simulated(lower(program), program.example_inputs[0])
    assert report.verdict == "agrees" and report.proved.operators == report.proved.of
    assert report.after.cycles < report.before.cycles and all(map(torch.equal, got, stock[1]))
    assert not jobs.keys() & {"vela", "reference", "validate"}
    printed = capsys.readouterr()
    assert "Network summary" in printed.out and "Staging Usage" not in printed.out
    assert "s] running Arm's passes: " in printed.err and "TOSA operator" in printed.err


def test_the_file_is_the_one_that_vela_would_write_again(monkeypatch):
    program, files = quantized(lambda m, x: m.fc(x).softmax(-1), (4, 64), fc=nn.Linear(64, 64)), []
    for write in (step.write_vela_output, lambda *_: False):
        monkeypatch.setattr(step, "write_vela_output", write)
        with graphlint.guard(fix=True):
            files.append(lower(program).to_executorch().buffer)
    assert files[0] == files[1]


def test_where_the_one_proof_fails_each_step_is_proved():
    program = quantized(lambda m, x: x[:, 1:] - x[:, :-1], (1, 9, 8), target=U55)
    wanted = lower_and_run(program, U55)[1]
    with graphlint.guard(fix=True, select=["miscompiled-delegate"]) as report:
        got = simulated(lower(program, U55), program.example_inputs[0])
    assert [finding.fixed for finding in named(report, "miscompiled-delegate")] == [True]
    assert report.links["pte"].proved and all(map(torch.equal, got, wanted))


def test_a_wrong_fix_is_not_proved_at_once_whatever_it_claims(stock):
    graph, oracle = stock[0], oracle_for(U85)
    assert verdict.is_proved_at_once(graph, graph, oracle)
    layer = next(node for node in graph.nodes if node.op == "conv2d")
    weight = ops.array(layer.args["weight"]).copy()
    weight[3] = 0
    (editor := Editor(graph)).update(layer, args={**layer.args, "weight": ops.constant(weight)})
    editor.note_constant(graph.users(layer)[0], [3])
    assert not verdict.is_proved_at_once(graph, editor.finish(), oracle)


def test_a_channel_that_never_passes_its_relu_is_proved_away(monkeypatch):
    first, second = nn.Conv2d(8, 48, 3), nn.Conv2d(48, 16, 3)
    first.bias.data[:32] = -60
    program = quantized(lambda m, x: m.b(m.a(x).relu()), (1, 8, 16, 16), a=first, b=second)
    monkeypatch.setattr(verdict, "verdict_on", None)
    with graphlint.guard(fix=True) as report:
        lower(program).to_executorch()
    assert named(report, "constant-channel")[0].fixed and report.links["pte"].proved


def test_sections_hold_each_operator_once_and_blocks_have_the_same(stock):
    graph, found = stock[0], sections(stock[0])
    names = [node.name for own in found for node in own.graph.nodes if node.inputs]
    assert sorted(names) == sorted(node.name for node in graph.nodes if node.inputs)
    assert len(found) >= 5 > len({structure(own.graph) for own in found})


@pytest.mark.parametrize("options", [(), (by_sections.SIZE,)])
def test_a_price_by_sections_is_near_velas(stock, options):
    graph, oracle = stock[0], oracle_for(U85)
    editor = Editor(graph)
    for table in (node for node in graph.nodes if node.op == "table"):
        editor.replace(table, editor.copy(table, [ops.solid_copy(editor, graph.operand(table))]))
    edited = replace(editor.finish(), edit=Edit(vela_options=options))
    with oracle.guessing(graph) as guesses:
        guess = oracle.price(edited)
    exact, before = oracle.price(edited), oracle.price(graph)
    assert guess in guesses.prices.values() and not guess.layout.commands
    gains = [price.estimate.cycles - before.estimate.cycles for price in (guess, exact)]
    assert gains[1] and np.isclose(*gains, rtol=0.1)
    assert guess.estimate.sram == pytest.approx(exact.estimate.sram, rel=0.1)
    # Vela copies a reshaped input that has a second reader, and that one lies in another section.
    assert {graph[name].op for name in guess.by_node.keys() ^ exact.by_node.keys()} <= {"reshape"}


def test_a_search_gets_the_same_guess_whatever_the_cache_holds(stock):
    graph, known = stock[0], oracle_for(U85)
    edited, guesses = replace(graph, edit=Edit(vela_options=(by_sections.SIZE,))), []
    for _ in range(2):
        oracle = Oracle(known.flags, known.worker, cached=True)
        with oracle.guessing(graph):
            guesses.append(oracle.price(edited))
        assert oracle.price(edited).layout.commands
    assert guesses[0].estimate == guesses[1].estimate and not guesses[1].layout.commands


def attention(m, x, mask):
    q, k, v = (fc(x).view(1, 12, 3, 4).transpose(1, 2) for fc in m.fcs)
    return (q @ k.transpose(2, 3) + mask).softmax(-1) @ v


def test_attention_is_run_and_proved_head_by_head(monkeypatch):
    monkeypatch.setattr(by_heads, "MANY_SCORES", 200)
    program = quantized(
        attention, (1, 12, 8), (12, 12), fcs=nn.ModuleList(nn.Linear(8, 12) for _ in range(3))
    )
    pairs, attempt = [], delegates.attempt
    monkeypatch.setattr(delegates, "attempt", lambda *pair: pairs.append(pair) or attempt(*pair))
    with tosa_capture() as sources, graphlint.guard() as report:
        lower(program).to_executorch()
    assert report.verdict == "agrees" and report.proved.operators == report.proved.of
    ((source, tosa),), whole = pairs, read_tosa(*sources.values())
    assert max(node.elements for node in (*source.nodes, *tosa.nodes) if "@" in node.name) == 144
    for inputs in probes.probes(whole):
        (wanted,) = reference.outputs(whole, shared_worker(), inputs)
        assert np.array_equal(*interpreter.run(whole, inputs), wanted)


def test_heads_that_are_mixed_stay_together(monkeypatch):
    monkeypatch.setattr(by_heads, "MANY_SCORES", 200)
    for function, is_apart in (
        (lambda m, x: (x @ x.transpose(1, 2)).softmax(2) @ x, True),
        (lambda m, x: (x @ x.transpose(1, 2)).softmax(0) @ x, False),
    ):
        with tosa_capture() as sources:
            lower(quantized(function, (3, 12, 4)))
        graph = read_tosa(*sources.values())
        assert (by_heads.by_heads(graph) is not graph) == is_apart
