"""`[[model]]` tables: what a bare `check` and a bare `lower` build from them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lowering import U55, U85, export, quantized, saved
from torch import nn

import graphlint
from graphlint.commands.config import recipes_in, settings_for

MODEL = '[[model]]\npath = "m.pt2"\ncalibrate = "calls.npy"\n'


def configure(text, folder="."):
    Path(folder, "graphlint.toml").write_text(f'target = "{U55}"\n{text}')


def float_model(name="m.pt2", width=8):
    program = export(lambda m, x: m.c(x).mean((2, 3)), (1, 3, 8, 8), c=nn.Conv2d(3, width, 3))
    calls = np.random.default_rng(0).normal(size=(4, 3, 8, 8))
    np.save(Path(name).with_name("calls.npy"), np.float32(calls))
    return saved(program, name)


def files(result):
    return json.loads(result.stdout)["files"]


def test_a_table_gives_the_bytes_of_the_same_flags(cli):
    float_model()
    np.savetxt("labels.txt", [0, 1, 2, 3])
    flags = (
        "--calibrate calls.npy --inputs calls.npy --labels labels.txt --unsafe-fixes --quantize w4"
    )
    assert cli("lower", "m.pt2", "--target", U85, *flags.split()).exit_code == 0
    configure(
        f'{MODEL}target = "{U85}"\ninputs = ["calls.npy"]\nlabels = "labels.txt"\n'
        'unsafe-fixes = true\nquantize = "w4"\noutput = "out\\\\deep/m.pte"\n'
    )
    before = sorted(Path().rglob("*")), Path("m.pt2").read_bytes()
    built, (_, judged) = Path("m.pte").read_bytes(), files(cli("check", "--output-format", "json"))
    assert (sorted(Path().rglob("*")), Path("m.pt2").read_bytes()) == before
    assert judged["verdict"] == "agrees" and judged["figures"]["flash"] == len(built)
    assert judged["figures"]["top1"] == judged["scores"]["top1"][1]
    assert graphlint.check("m.pt2").figures.numbers["flash"] == len(built)
    assert cli("lower").exit_code == 0 and Path("out/deep/m.pte").read_bytes() == built


def test_one_model_for_two_targets_and_one_with_two_methods(cli):
    float_model(), float_model("n.pt2", 4)
    configure(
        f'baseline = "b.json"\n{MODEL}{MODEL}target = "xnnpack"\noutput = "phone.pte"\n'
        '[[model]]\nmethods = { wide = "m.pt2", narrow = "n.pt2" }\noutput = "both.h"\n'
        'calibrate = { wide = "calls.npy", narrow = ["calls.npy"] }\n'
    )
    assert cli("lower", "--update-baseline").exit_code == 0
    builds = json.loads(Path("b.json").read_text())["builds"]
    assert sorted(builds) == ["both.h", "m.pte", "phone.pte"]
    assert sorted(builds["both.h"]["interface"]) == ["narrow", "wide"]
    assert "cycles" in builds["m.pte"]["figures"] and "cycles" not in builds["phone.pte"]["figures"]
    # The outputs that lie beside them now are not checked a second time.
    result = cli("check", "--output-format", "json")
    assert result.exit_code == 0 and [own["build"] for own in files(result)] == ["m.pte", "phone.pte", "both.h"]  # fmt: skip
    assert cli("lower", "-o", "x.pte").exit_code == 2


def test_a_models_settings_add_up_and_hold_for_other_commands_without_its_fixes(tmp_path):
    configure(f'ignore = ["float-io"]\n{MODEL}ignore = ["dim-order"]\ntarget = "{U85}"\nunsafe-fixes = true\n', tmp_path)  # fmt: skip
    (recipe,) = recipes_in(tmp_path / "graphlint.toml")
    built, plain = (settings_for(tmp_path / "m.pt2", {}, recipe=own) for own in (recipe, None))
    assert built.ignore == plain.ignore == ("float-io", "dim-order") and plain.target == U85
    assert built.fix and built.unsafe_fixes and not plain.fix and not plain.unsafe_fixes
    assert settings_for(tmp_path / "m.pt2", {"target": U55}, recipe=recipe).target == U55
    assert settings_for(tmp_path / "other.pt2", {}).target == U55


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('calibrate = "calls.npy"', "belongs in a [[model]] table"),
        ("fix = true", "belongs in a [[model]] table"),
        ('[model]\npath = "m.pt2"', "a list of tables: [[model]]"),
        ('[[model]]\ncalibrate = "calls.npy"', "either its `path`, or its `methods`"),
        (f'{MODEL}calibrat = "x"', "did you mean 'calibrate'"),
        (f"{MODEL}inputs = 3", "number 1: inputs: expected a path"),
        (f'{MODEL}output = "m.pt2"', "not a .pt2"),
        ('[[model]]\npath = "a\\u0000b"', "expected a path"),
        ('[[model]]\npath = "m.pt2"\ncalibrate = { forwards = "calls.npy" }', "no method forwards"),
        (f"{MODEL}{MODEL}", "number 2: an earlier one writes m.pte"),
        (f'{MODEL}labels = "l.txt"', "give it with `inputs`"),
        ('[[model]]\npath = "m.pt2"\nquantize = "w4"', "needs inputs to calibrate on"),
        ('[[model]]\npath = "gone.pt2"', "gone.pt2: no such file"),
        ('[[model]]\npath = "m.pt2"\ncalibrate = "gone.npy"', "gone.npy: no such file"),
    ],
)
@pytest.mark.parametrize("command", ["check", "lower"])
def test_a_mistake_is_named_and_fails(command, text, words, cli):
    float_model(), configure(text)
    result = cli(command, "--select", "dim-order")
    assert result.exit_code == 2 and words in result.stderr


def test_a_folder_has_the_models_that_are_configured_in_it(cli):
    for folder in ("a", "b", "skipped"):
        Path(folder).mkdir()
        float_model(f"{folder}/m.pt2"), configure(MODEL, folder)
    configure('exclude = ["skipped"]')
    saved(quantized(lambda m, x: x.tanh(), (4,)), "loose.pt2")

    def checked(*words):
        return [own["build"] or own["path"] for own in files(cli("check", *words, "--output-format", "json"))]  # fmt: skip

    assert checked("--all-models") == ["a/m.pte", "b/m.pte"]
    assert checked("b", "loose.pt2") == ["loose.pt2", "b/m.pte"]
    assert checked("a", "--no-lower") == ["a/m.pt2"]


def test_the_hook_is_quiet_where_nothing_is_configured_or_changed(cli):
    saved(export(lambda m, x: x.T.T.sin(), (2, 3)))
    result = cli("check", "--all-models", "--target", U55)
    assert (result.exit_code, result.output) == (0, "")
    assert "[[model]]" in cli("lower").stderr


def run(folder, cache, *words):
    script = "import sys, graphlint.cli as c; c.main(standalone_mode=False); print('torch' in sys.modules)"
    variables = os.environ | {"GRAPHLINT_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=folder, env=variables, capture_output=True, text=True)  # fmt: skip
    return done.stdout.splitlines()


def test_unchanged_models_need_no_torch_and_give_the_same_bytes_anywhere(tmp_path):
    (first := tmp_path / "first").mkdir()
    for name in "abc":
        float_model(first / f"{name}.pt2")
    tables = [f"{MODEL.replace('m.pt2', f'{name}.pt2')}fix = true\n" for name in "abc"]
    configure(f'baseline = "b.json"\n{tables[0]}{tables[1]}{tables[2]}target = "cortex-m"\n', first)
    second = shutil.copytree(first, tmp_path / "another place")
    cache = tmp_path / "cache"
    cold = run(first, cache, "check", "--update-baseline")
    assert cold[-1] == "True" and run(first, cache, "check")[-1] == "False"
    assert run(first, cache, "lower")[-1] == "False"
    # On its own, and with nothing known of the other weights.
    run(second, tmp_path / "empty", "lower", "b.pt2", "--update-baseline")
    assert (second / "b.pte").read_bytes() == (first / "b.pte").read_bytes()
    np.save(first / "calls.npy", torch.randn(4, 3, 8, 8))
    assert run(first, cache, "lower", "a.pt2")[-1] == "True"


def test_the_gate_holds_through_new_names_and_from_any_folder(cli, monkeypatch):
    float_model(), configure(f'baseline = "b.json"\n{MODEL}')
    cli("check", "--update-baseline")
    Path("m.pt2").rename("n.pt2")
    renamed = f'baseline = "b.json"\n{MODEL.replace("m.pt2", "n.pt2")}'
    configure(f'{renamed}output = "m.pte"')
    assert "gone" not in cli("check", "--prune-baseline").stderr
    float_model("n.pt2", 32), configure(f'{renamed}output = "other.h"')
    assert cli("check").exit_code == cli("lower", "-o", "try.pte").exit_code == 1
    assert cli("lower", "-o", "try.pte", "--target", U85).exit_code == 0
    assert "leaves out baseline-regression" in cli("check", "n.pt2", "--select", "dim-order").stdout
    Path("below").mkdir(), monkeypatch.chdir("below")
    assert cli("check").exit_code == 1 and cli("check", "--update-baseline").exit_code == 0
    assert list(json.loads(Path("../b.json").read_text())["builds"]) == ["other.h"]


def test_a_target_picks_among_a_models_tables(cli):
    float_model(), configure(f'{MODEL}{MODEL}target = "xnnpack"\noutput = "phone.pte"')
    assert cli("lower", "m.pt2", "--target", "xnnpack").exit_code == 0
    assert [path.name for path in Path().glob("*.pte")] == ["phone.pte"]
    assert "none of them" in cli("lower", "--target", U85).stderr


def test_an_output_that_is_only_read_is_held_to_its_builds_entry(cli):
    float_model(), configure(f'baseline = "b.json"\nfail-on = "warning"\n{MODEL}')
    saved(
        export(lambda m, x: m.c(x).atan2(x[:, :1, :6, :6]), (1, 3, 8, 8), c=nn.Conv2d(3, 8, 3)),
        "m.pt2",
    )
    assert cli("lower", "--update-baseline").exit_code == 0
    result = cli("check", "m.pte", "--no-lower")
    assert result.exit_code == 0 and "known from the baseline" in result.stdout
    float_model(width=32), cli("lower", "--ignore", "baseline-regression")
    assert "error[baseline-regression]" in cli("check", "m.pte", "--no-lower").stdout


def test_diff_builds_one_methods_earlier_file_with_the_others(cli):
    float_model(), float_model("n.pt2", 16), float_model("old.pt2", 4)
    configure('[[model]]\nmethods = { a = "m.pt2", b = "n.pt2" }\ncalibrate = ["a=calls.npy", "b=calls.npy"]')  # fmt: skip
    shown = cli("diff", "old.pt2", "n.pt2").stdout
    assert "cycles by layer" in shown and "output 0 of b was" in shown


@pytest.mark.parametrize("tune", ["", 'tune = ["biases", "weights"]'])
def test_the_number_of_threads_changes_no_byte(tune, cli):
    layers = {"a": nn.Conv2d(512, 64, 1), "b": nn.Conv2d(64, 64, 1)}
    saved(export(lambda m, x: m.b(m.a(x).relu()), (1, 512, 20, 20), **layers), "m.pt2")
    np.save("calls.npy", torch.randn(4, 512, 20, 20)), configure(MODEL + tune)
    built = set()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert cli("lower").exit_code == 0 and torch.get_num_threads() == threads
            built.add(Path("m.pte").read_bytes())
    finally:
        torch.set_num_threads(1)
    assert len(built) == 1
