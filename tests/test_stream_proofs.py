"""A command stream is proved equal to its TOSA graph, or else tested. No wrong one is proved."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import proofs
import pytest
import torch
from lowering import U55, U85, export, lower, quantize, quantized, tosa_capture
from streams import oracle_for
from torch import nn

import graphlint
from graphlint.ethosu import isa
from graphlint.ethosu.executor import Executor
from graphlint.ethosu.memory import Memory
from graphlint.ethosu.operations import PERSISTENT, Span
from graphlint.formats.tosa import read_tosa
from graphlint.formats.tosa_writer import tosa_bytes
from graphlint.rewrite.editor import Editor
from graphlint.tosa import equality, ops
from graphlint.tosa.windows import scratch_graph
from graphlint.vela.streams import counterexample_to, obstacle_to_proof, verdict_on

U65 = "ethos-u65-256"


@pytest.mark.parametrize("rare", [False, True])
def test_generated_graphs(rare):
    counts = Counter(outcome[1:] for seed in range(44) if (outcome := proofs.of_graph(seed, rare)))
    assert counts["wrong", False] and not counts["wrong", True]
    assert counts["right", True] >= 0.9 * (counts["right", True] + counts["right", False]) > 15


@pytest.mark.parametrize("rare", [False, True])
def test_changes_of_one_unit(rare):
    counts = Counter(outcome[1:] for seed in range(80) if (outcome := proofs.of_change(seed, rare)))
    assert counts["wrong", False] > 10 and not counts["wrong", True]


def cached(m, x, at):
    m.cache.index_copy_(1, at, m.fc(x))
    return (x @ m.cache.transpose(1, 2)).softmax(-1)


def recurrent(m, x):
    m.h.copy_((m.fc(x) + m.h).tanh())
    return m.h * x


MODELS = {
    "encoder": lambda: export(lambda m, x: m.layer(x), (1, 6, 16), layer=nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)),
    "state": lambda: export(recurrent, (1, 8), fc=nn.Linear(8, 8), h=torch.zeros(1, 8)),
    "embedding": lambda: export(lambda m, at: m.rows(at + 1).relu(), torch.tensor([[3, 40, 7]]).int(), rows=nn.Embedding(50, 8)),
    "cache": lambda: export(cached, (1, 1, 8), torch.tensor([2]), fc=nn.Linear(8, 8), cache=torch.zeros(1, 5, 8)),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "target", "bits"),
    [
        ("encoder", U55, 8), ("encoder", U85, 8), ("state", U65, 8), ("state", U85, 16),
        ("embedding", U85, 8), ("embedding", U85, 16), ("cache", U85, 8),
    ],
)  # fmt: skip
def test_a_lowering_is_proved_on_its_last_link(name, target, bits):
    with graphlint.guard(fix=True) as report, torch.no_grad():
        lower(quantize(MODELS[name](), target, bits=bits), target).to_executorch()
    assert report.verdict == "agrees" and report.links["pte"].proved


def test_a_fix_that_is_only_tested_is_kept_and_the_link_is_not_proved(monkeypatch):
    monkeypatch.setattr(equality, "obstacle_to_proof", lambda *_: "too hard")
    with graphlint.guard(fix=True, no_cache=True) as report, torch.no_grad():
        lower(quantize(MODELS["encoder"](), U55), U55).to_executorch()
    assert any(finding.fixed and finding.stage == "tosa" for finding in report.findings)
    assert report.verdict == "agrees" and report.links["pte"].proved is False


def only(graph, kind):
    return next(node for node in graph.nodes if node.target == f"tosa.{kind}")


def with_entry(graph, node, key, at, value):
    values = ops.array(node.args[key]).copy()
    values.flat[at] = value
    changed = replace(node, args={**node.args, key: ops.constant(values)})
    return replace(graph, nodes=[changed if n is node else n for n in graph.nodes], origin=None)


def test_one_entry_that_no_probe_meets_breaks_the_proof():
    with tosa_capture() as sources:
        lower(
            quantized(
                lambda m, at: m.rows(at), torch.tensor([[3]]).int(), rows=nn.Embedding(999, 4)
            )
        )
    graph = read_tosa(*sources.values())
    blob, rows = oracle_for(U85).price(graph).blob, max(graph.nodes, key=lambda node: node.bytes)
    rows = next(node for node in graph.nodes if node.op == "const" and node.bytes == rows.bytes)
    wrong = with_entry(graph, rows, "value", 2000, ops.array(rows.args["value"]).flat[2000] ^ 1)
    assert verdict_on(blob, graph).is_proved and not verdict_on(blob, wrong).is_proved


def test_an_overflow_that_tosa_rules_out_is_no_obstacle():
    editor = scratch_graph([(1, 4)] * 2, "int32")
    editor.set_output(0, ops.operator(editor, "ADD", editor.mirror.nodes[:2], (1, 4)))
    editor.set_output(1, ops.operator(editor, "SUB", editor.mirror.nodes[:2], (1, 4)))
    graph = editor.finish()
    assert all(verdict_on(oracle_for(npu).price(graph).blob, graph).is_proved for npu in (U55, U85))


def test_a_true_may_be_any_byte_but_zero():
    editor = scratch_graph([(1, 4)] * 2, "bool")
    editor.set_output(0, ops.operator(editor, "LOGICAL_AND", editor.mirror.nodes[:2], (1, 4)))
    editor.set_output(1, ops.operator(editor, "CAST", editor.mirror.nodes[:1], (1, 4), "int8"))
    blob = oracle_for(U85).price(graph := editor.finish()).blob
    assert verdict_on(blob, graph).is_proved
    assert Executor(blob).run([bytes([0, 2, 255, 1])] * 2)[1] == bytes([0, 1, 1, 1])


def test_nothing_is_proved_of_a_graph_that_is_never_defined():
    editor = scratch_graph([(1, 4)], "int8")
    large = ops.const_node(
        editor, ops.constant(np.full((1, 4), 2**31 - 1), "int32"), editor.mirror.nodes[0]
    )
    positive = ops.convert(editor, editor.mirror.nodes[0], "int32", input_zp=-128)
    editor.set_output(0, ops.operator(editor, "ADD", [positive, large], (1, 4)))
    graph = editor.finish()
    assert "undefined" in verdict_on(oracle_for(U85).price(graph).blob, graph).unknown


def test_a_sum_must_fit_the_accumulators():
    with tosa_capture() as sources:
        layer = nn.Linear(1024, 4, bias=False)
        layer.weight.data.fill_(1)
        lower(quantize(export(lambda m, x: m.fc(x), (1, 1024), fc=layer), U55, bits=16), U55)
    blob = oracle_for(U55).price(graph := read_tosa(*sources.values())).blob
    (opcode,) = (code for code, name in isa._OPCODES[False].items() if name == "acc_format")
    wide, narrow = (opcode.to_bytes(2, "little") + bytes([kind, 0]) for kind in (1, 0))
    assert verdict_on(blob, graph).is_proved and blob.commands.count(wide) == 1
    assert "beyond 32 bits" in obstacle_to_proof(
        Executor(replace(blob, commands=blob.commands.replace(wide, narrow))), graph
    )


def written(function, *shapes, target=U85, **parts):
    with tosa_capture() as sources:
        Path("model.pte").write_bytes(
            lower(quantized(function, *shapes, target=target, **parts), target)
            .to_executorch()
            .buffer
        )
    for number, tosa in enumerate(sources.values()):
        Path(f"{number}.tosa").write_bytes(tosa)
    return [f"{number}.tosa" for number in range(len(sources))]


def test_the_command_proves_a_file_without_torch(cli):
    (tosa,) = written(lambda m, x: m.c(x).relu().mean((2, 3)), (1, 3, 8, 8), c=nn.Conv2d(3, 8, 3))
    hidden = "import sys; sys.modules['torch'] = sys.modules['executorch'] = None; from graphlint.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", hidden, "verify", tosa, "model.pte"], capture_output=True, text=True
    )
    assert ran.returncode == 0 and ran.stdout.endswith(
        "Verdict: agrees: proved for all inputs\n"
    ), ran
    (told,) = json.loads(cli("verify", "model.pte", tosa, "--output-format", "json").stdout)[
        "files"
    ]
    assert (
        told["proved"]["operators"] == told["proved"]["of"] > 0 and told["links"]["pte"]["proved"]
    )


def test_the_command_stops_a_miscompiled_file(cli):
    result = cli(
        "verify", *written(lambda m, x: x[:, 1:] - x[:, :-1], (4, 17), target=U55), "model.pte"
    )
    assert (
        result.exit_code == 1
        and "error[result-mismatch]: on the NPU, delegate 0 does not compute 0.tosa: output 0"
        in result.stdout
    )


def test_delegates_of_one_shape_find_their_own_graphs(cli):
    files = written(lambda m, x: x.tanh().sort()[0].sigmoid(), (4, 8))
    assert len(files) == 2 and cli("verify", *files[::-1], "model.pte").exit_code == 0
    assert cli("verify", ".", "model.pte").exit_code == 0
    for missing, file in enumerate(files[::-1]):
        Path("out.tosa").write_bytes(Path(file).read_bytes())
        result = cli("verify", file, "out.tosa", "model.pte")
        assert (
            result.exit_code == 2 and f"no .tosa was given for delegate {missing}" in result.stdout
        )


def test_the_command_tells_what_it_has_not_used_and_holds_the_file_to_its_target(cli):
    Path(*written(lambda m, x: x.sigmoid(), (4, 8))).rename("old.tosa")
    files = *written(lambda m, x: x.tanh(), (4, 8)), "model.pte"
    assert "old.tosa is the graph of no delegate" in cli("verify", "old.tosa", *files).stdout
    assert "target-mismatch" in cli("verify", *files, "--target", U55).stdout


def test_the_command_names_the_file_that_does_not_fit(cli):
    (tosa,) = written(lambda m, x: x.tanh(), (4, 8))
    editor = Editor(scratch_graph([(3, 3)], "int8").finish())
    editor.set_output(0, ops.solid_copy(editor, editor.mirror.nodes[0]))
    Path("other.tosa").write_bytes(tosa_bytes(editor.finish()))
    for words, said in (
        (["other.tosa", "model.pte"], "other.tosa: model.pte has no Ethos-U delegate with its"),
        (["model.pte"], "one .pte with its .tosa files"), ([tosa, tosa], "one .pte with its .tosa files"),
        ([tosa, "model.pte", "--fix"], "no inputs or fixes"), ([tosa, "gone.pte"], "gone.pte: no such file"),
    ):  # fmt: skip
        result = cli("verify", *words)
        assert result.exit_code == 2 and said in result.stderr, result.output


def test_a_region_of_no_bytes_has_no_view():
    with pytest.raises(isa.BadStream, match="byte 255 of the state, which has 0"):
        Memory({PERSISTENT: np.zeros(0, np.uint8)}).view(Span.of(PERSISTENT, 0, 256))


@pytest.mark.parametrize(("seed", "rare"), [(304, False), (310, True), (324, True)])
def test_a_miscompile_that_the_probes_miss_is_found_on_forced_operands(seed, rare):
    graph, blob = proofs.compiled(seed, rare)
    assert proofs.seen(blob, graph, None) == "wrong" and verdict_on(blob, graph).wrong
    assert ", and should be " in counterexample_to(blob, graph)
