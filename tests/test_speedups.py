"""Shortcuts, caches and more cores change no byte, and leave nothing behind."""

import copy
import gc
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from executorch.exir import pass_base
from executorch.exir.dialects._ops import ops
from lowering import U55, U85, lower, quantized, saved
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torchao.quantization.pt2e import HistogramObserver

import graphlint
from graphlint.commands import results_cache
from graphlint.compat import speedups
from graphlint.ethosu import executor
from graphlint.ir import difference, shelf
from graphlint.settings import Settings
from graphlint.toolchain.verify import programs
from graphlint.toolchain.verify.delegates import Lowered
from graphlint.tosa import stretches
from graphlint.vela.oracle import Oracle


def attention():
    def step(m, x):
        return m.norm((m.fc(x) @ x.transpose(1, 2)).softmax(-1) @ x + x)

    return quantized(step, (1, 8, 16), fc=nn.Linear(16, 16), norm=nn.LayerNorm(16))


def test_a_guarded_file_is_stocks_and_nothing_stays_patched():
    def patched():
        tracer = pass_base.ExportPass.ExportTracer
        own = fx.GraphModule.recompile, pass_base.pytree, tracer.create_arg, fx.graph.pytree
        return *own, gc.get_threshold(), FakeTensorMode._cached_dispatch_impl

    program, before = attention(), patched()
    assert not any("graphlint" in getattr(own, "__module__", "") for own in before)
    stock = lower(program).to_executorch().buffer
    with graphlint.guard(select=[]):
        edge = lower(program)
        assert "def forward" in vars(edge.exported_program().graph_module)["_code"]
        assert edge.to_executorch().buffer == stock
    assert patched() == before


def test_plain_arguments_are_mapped_as_torch_maps_them():
    tree = (
        (1, [2.0, None], immutable_list([3])),
        {"a": torch.Size([4])},
        immutable_dict(b=OrderedDict(c=5)),
        torch.ones(2).max(0),
    )
    with speedups.retracing():
        quick = pass_base.pytree.tree_map_only(int, str, tree)
        leaves = list(fx.graph.pytree.tree_iter(tree))
    wanted = torch.utils._pytree.tree_map_only(int, str, tree)
    assert leaves == torch.utils._pytree.tree_leaves(tree)
    assert torch.utils._pytree.tree_flatten(quick) == torch.utils._pytree.tree_flatten(wanted)


def test_a_tracer_sees_every_operator():
    add, x = ops.edge.aten.add.Tensor, torch.ones(2)
    with speedups.retracing():
        traced = make_fx(lambda a, b: add(add(a, b), b), tracing_mode="fake")(x, x.clone())
    assert traced(x, x).tolist() == [3, 3]


def test_a_fake_tensor_that_knows_its_value_is_quantized_on_its_own_scale():
    quantize = torch.ops.quantized_decomposed.quantize_per_tensor.default
    with speedups.speedups_on(), FakeTensorMode():
        results = [
            quantize(torch.tensor(3.0), s, 1, -128, 127, torch.int8).item() for s in (0.5, 1.5)
        ]
    assert results == [7, 3]


def test_another_release_gets_no_shortcut(monkeypatch):
    monkeypatch.setattr(speedups, "is_known_release", lambda: False)
    recompile = fx.GraphModule.recompile
    with speedups.speedups_on(), speedups.retracing():
        assert fx.GraphModule.recompile is recompile


def test_the_faster_observer_chooses_torchaos_own_range():
    own = HistogramObserver._non_linear_param_search
    with speedups.speedups_on():
        quick = HistogramObserver._non_linear_param_search
    for size in (30, 1000, 50_000):
        for values in (torch.randn(size), torch.randn(size).relu(), torch.randn(size) ** 5):
            (observer := HistogramObserver())(values)
            assert quick(observer) == own(observer)


def test_neither_the_cache_nor_the_number_of_cores_steers_a_search(monkeypatch):
    asked, prices = [], Oracle.prices

    def noting(oracle, *args, **kwargs):
        found = prices(oracle, *args, **kwargs)
        asked.extend(getattr(price, "estimate", None) for price in found)
        return found

    monkeypatch.setattr(Oracle, "prices", noting)

    def fixed(program, **options):
        asked.clear()
        with graphlint.guard(fix=True, **options) as report:
            pte = lower(program).to_executorch().buffer
        assert report.verdict == "agrees" and report.after.cycles < report.before.cycles
        return pte, list(asked)

    def network():
        conv = nn.Conv2d(8, 8, 3, padding=1)
        return quantized(lambda m, x: m.c(x).permute(0, 3, 1, 2).softmax(1), (1, 8, 12, 12), c=conv)

    first, second = network(), network()
    fixed(first)
    assert fixed(second) == fixed(second, jobs=1, no_cache=True)


def test_every_input_of_a_lowering_is_in_the_key(tmp_path):
    files = [tmp_path / "model.pt2", tmp_path / "data"]
    files[0].write_bytes(b"model"), files[1].mkdir(), np.save(files[1] / "a.npy", [1])
    keys = [results_cache._key("lower", files, Settings(U85))]
    for change in (
        lambda: files[0].write_bytes(b"Model"),
        lambda: np.save(files[1] / "a.npy", [2]),
        lambda: np.save(files[1] / "b.npy", [2]),
    ):
        change()
        keys.append(results_cache._key("lower", files, Settings(U85)))
    keys.append(results_cache._key("check", files, Settings(U85)))
    for name in (
        n for n in vars(Settings()) if n not in ("jobs", "baseline", "files") and "margin" not in n
    ):
        keys.append(results_cache._key("lower", files, Settings(**{"target": U85, name: "other"})))
    assert len(set(keys)) == len(keys)


def test_a_file_that_moves_from_calibration_to_the_test_changes_the_key(tmp_path):
    folders = tmp_path / "calibration", tmp_path / "test"
    for folder, names in zip(folders, ("ab", "c")):
        folder.mkdir()
        for name in names:
            np.save(folder / name, [ord(name)])
    before = results_cache._key("lower", folders, Settings(U85))
    (folders[0] / "b.npy").rename(folders[1] / "b.npy")
    assert results_cache._key("lower", folders, Settings(U85)) != before


def test_an_unchanged_model_is_lowered_without_torch(tmp_path):
    model = saved(quantized(lambda m, x: x.tanh().sort()[0].sigmoid(), (2, 4)), tmp_path / "m.pt2")
    script = "import sys, graphlint.cli as c; c.main(standalone_mode=False); print('torch' in sys.modules)"
    options = "--target", U55, "--kernels", "aten::sort.values", "--ignore", "missing-kernel"

    def run():
        command = [sys.executable, "-c", script, "lower", model, *options]
        printed = subprocess.run(command, capture_output=True, text=True, env=os.environ).stdout
        pte = Path(model.with_suffix(".pte")).read_bytes()
        model.with_suffix(".pte").unlink()
        return printed.splitlines(), pte

    (first, pte), (second, again) = run(), run()
    assert (first[-1], second[-1]) == ("True", "False")
    assert (first[:-1], pte) == (second[:-1], again) and "cpu-fallback" in first[0]


def test_the_tosa_graph_runs_once_for_each_call(monkeypatch):
    runs, run = [], Lowered._run
    monkeypatch.setattr(Lowered, "_run", lambda *args: runs.append(1) or run(*args))
    with graphlint.guard() as report:
        edge = lower(quantized(lambda m, x: x.tanh(), (4, 16)))
        before = len(runs)
        edge.to_executorch()
    assert report.verdict == "agrees" and (before, len(runs)) == (1, 2)


def test_a_report_that_holds_something_on_a_shelf_can_be_copied():
    values = np.arange(shelf.MIN_BYTES)
    assert (np.asarray(copy.deepcopy(shelf.Shelf().put(values))) == values).all()


def test_a_large_model_is_judged_alike_in_pieces(monkeypatch):
    for module, limit in (
        (shelf, "MIN_BYTES"),
        (stretches, "MAX_ELEMENTS"),
        (difference, "_BLOCK"),
        (executor, "_BAND"),
        (programs, "_PIECE"),
    ):
        monkeypatch.setattr(module, limit, 24)
    with graphlint.guard(fix=True, no_cache=True) as report:
        lower(attention()).to_executorch()
    assert report.verdict == "agrees" and report.accuracy.sqnr > 15
