"""The cache of prices, the second opinion on them, and `graphlint estimate`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import torch
from lowering import U55, U85, export, lower, named, quantized, saved, tosa_capture
from torch import nn

import graphlint
from graphlint.formats.tosa import read_tosa
from graphlint.native.worker import shared_worker
from graphlint.search.objective import second_opinion
from graphlint.tosa import reference
from graphlint.tosa.probes import probes


def slow():
    return quantized(lambda m, x: x.amax(-1), (1, 3, 37, 37))


def fixed(program, **options):
    with graphlint.guard(fix=True, **options):
        return lower(program).to_executorch().buffer


def entries():
    return [p for p in Path(os.environ["GRAPHLINT_CACHE_DIR"]).rglob("*") if p.is_file()]


def test_the_cache_changes_nothing_whether_warm_or_damaged():
    program = slow()
    pte = fixed(program, no_cache=True)
    assert not entries()
    assert fixed(program) == pte and entries()
    files = {path: path.stat().st_ino for path in entries()}
    assert fixed(program) == pte and files == {path: path.stat().st_ino for path in entries()}
    for number, path in enumerate(entries()):
        data = path.read_bytes()
        path.write_bytes((b"", data[: len(data) // 2], data[:40] + data[40:][::-1])[number % 3])
    assert fixed(program) == pte


def test_a_kept_verdict_holds_for_its_own_stream_alone():
    program = quantized(lambda m, x: x[:, 1:] - x[:, :-1], (1, 16, 8), target=U55)
    for _ in ("cold", "warm"):
        assert named(graphlint.check(program, target=U55), "miscompiled-delegate")
        assert not named(graphlint.check(program, target=U85), "miscompiled-delegate")


def test_a_gain_that_no_count_of_the_stream_shows_is_doubted():
    def priced(rows):
        with graphlint.guard() as report:
            lower(quantized(lambda m, x: x.tanh(), (rows, 64)))
        return report._drawings["prices"][0][0]

    large, small = priced(64), priced(16)
    assert not second_opinion(small, large)
    assert "Vela estimates a gain, but" in second_opinion(
        replace(large, estimate=small.estimate), large
    )


def test_estimate_of_a_float_model_on_two_npus(cli):
    saved(export(lambda m, x: m.c(x), (1, 3, 32, 32), c=nn.Conv2d(3, 64, 8, 8)))
    text = cli("estimate", "model.pt2", "--target", U85).stdout
    assert "quantized" in text and "milliseconds" in text
    result = cli(
        "estimate", "model.pt2", "--target", U85, "--target", U55, "--output-format", "json"
    )
    large, small = json.loads(result.stdout)["targets"]
    assert (large["target"], small["target"]) == (U85, U55) and large["quantized_on_example"]
    assert large["fixed"]["cycles"] < large["stock"]["cycles"]
    assert large["fixed"]["stream"]["macs"] >= 16 * 64 * 3 * 8 * 8
    assert large["fixed"]["milliseconds"] == 1000 * large["fixed"]["cycles"] / large["hertz"]
    assert large["costliest"][0]["module"] == "c"


def test_a_tosa_file_is_fixed_and_lowered(cli):
    program = slow()
    with tosa_capture() as sources:
        lower(program)
    Path("m.tosa").write_bytes(*sources.values())
    options = "--target", U85, "--optimize", "cycles"
    assert "costly-reduction" in cli("check", "m.tosa", *options).stdout
    assert cli("lower", "m.tosa", *options, "-o", "stock.pte").exit_code == 0
    assert "fixed[costly-reduction]" in cli("check", "m.tosa", *options, "--fix").stdout
    assert cli("lower", "m.tosa", *options).exit_code == 0
    x = (program.example_inputs[0][0] * 40).char().numpy()
    assert (
        graphlint.Simulator("m.pte").run(x)[0] == graphlint.Simulator("stock.pte").run(x)[0]
    ).all()


def test_every_input_of_a_proof_indexes_inside_its_table():
    ids = torch.arange(4, dtype=torch.int32)[None]
    program = quantized(lambda m, x: m.table(x).tanh(), ids, table=nn.Embedding(9, 8))
    with tosa_capture() as sources:
        lower(program)
    (graph,) = map(read_tosa, sources.values())
    assert all(reference.run(graph, probes(graph), shared_worker()))
