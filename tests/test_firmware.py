"""Compiled files on Arm's own firmware, in QEMU."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import on_cmsis_nn
import on_firmware
import pytest
import stateful
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from lowering import U55, Model, export, lower, quantize, saved
from tiny_firmware import built
from torch import nn

import graphlint
from graphlint.firmware import board, image
from graphlint.firmware.cmsis_calls import WRAPPERS
from graphlint.firmware.micro import MicroMethod
from graphlint.firmware.pools import pools_of
from graphlint.runtime import kernels
from graphlint.settings import Settings
from graphlint.vela import tflite as vela

pytestmark = pytest.mark.usefixtures("firmware")
X = torch.randn(4, 1, 3, 6, 6, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5)).eval()


@pytest.fixture(scope="module")
def pte():
    return lower(quantize(torch.export.export(network(), (X[0],)), U55), U55).to_executorch().buffer


def portable(function, *shapes, config=None, **parts):
    return to_edge(export(function, *shapes, **parts)).to_executorch(config).buffer


def both(program, *calls, **options):
    sides = (graphlint.Simulator(program, firmware=on) for on in (False, True))
    return [[y.tobytes() for call in calls for y in side.run(*call, **options)] for side in sides]


@pytest.mark.parametrize(
    "seed, trait",
    [(0, ""), (2, ""), (4, ""), (5, ""), (9, "state"), (12, "state"), (41, "state"), (61, "CPU"), (94, "CPU"), (48, "CPU")],
)  # fmt: skip
def test_generated_models_give_the_simulators_bits_in_the_pools_that_were_stated(seed, trait):
    outcome = on_firmware.judge(seed)
    assert outcome.verdict == "the same bits" and trait in outcome.detail
    assert "method_allocator" in outcome.detail


def test_methods_share_their_state_and_a_reset_clears_it():
    program, report = stateful.lowered(
        stateful.decoder(), stateful.turns(), fix=True, firmware=True
    )
    assert report.links["firmware"].outcome == "agrees"
    plain, real = graphlint.Simulator(program), graphlint.Simulator(program, firmware=True)
    for _ in range(2):
        for name, call in stateful.turns()[::-1]:
            assert np.array_equal(*(side.run(*call, method=name)[0] for side in (plain, real)))
        plain.reset(), real.reset()
    assert "same second arena" in " ".join(pools_of(program, None).duties)


def test_state_with_no_first_contents_starts_as_the_rams_bytes():
    program = portable(lambda m, x: m.h.add_(x) + 0, (4,), h=torch.zeros(4))
    real, x = graphlint.Simulator(program, firmware=True), np.ones(4, "f4")
    assert (real.run(x)[-1] > 1e38).all()
    next(iter(real.state().values()))[:] = 2
    assert real.run(x)[-1].tolist() == [3] * 4


def test_dynamic_shapes_branches_and_unplanned_ends():
    def model(m, x):
        return torch.cond(x.sum() > 0, lambda v: v * 2, lambda v: v - 1, (x,)).flip(0)

    rows = torch.export.Dim("rows", max=8)
    exported = torch.export.export(Model(model), (torch.ones(4, 3),), dynamic_shapes=[({0: rows},)])
    planner = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    program = to_edge(exported).to_executorch(ExecutorchBackendConfig([], planner)).buffer
    plain, real = both(program, [np.arange(6, dtype="f4").reshape(2, 3)], [-np.ones((8, 3), "f4")])
    assert plain == real
    assert sum("give buffers" in duty for duty in pools_of(program, None).duties) == 2


def test_the_pools_of_lists_and_of_a_kernel_that_sorts():
    program = portable(
        lambda m, x, y: torch.cat([x, y], 1).topk(3)[0].permute(1, 0), (2, 90), (2, 9)
    )
    ratios = on_firmware.pool_ratios(program)
    assert len(ratios) == 3 and all(1 <= ratio <= 1.1 for ratio in ratios.values())
    assert pools_of(program, None).sizes["scratch"] == 16 * 99


def test_random_numbers_are_unknown(cli):
    program = export(lambda m, x: x + torch.randn(4), (4,))
    Path("m.pte").write_bytes(lower(program).to_executorch().buffer)
    result = cli("verify", "m.pte", "--firmware")
    assert result.exit_code == 2 and "gives other values on each run" in result.stdout


def test_a_kernel_that_the_firmware_lacks_is_unknown(cli):
    program = portable(lambda m, x: x.sin(), (4,)).replace(b"aten::sin\0", b"aten::new\0")
    Path("m.pte").write_bytes(program)
    result = cli("simulate", "--firmware", "m.pte")
    assert result.exit_code == 2
    assert "unknown" in result.stderr and "has no kernel aten::new.out" in result.stderr


def test_a_kernel_that_the_firmware_gets_wrong_is_unknown():
    def model(m, x):
        quantized = torch.ops.quantized_decomposed
        return x + quantized.dequantize_per_channel(m.b, m.s, m.z, 0, -99, 99, torch.int32)

    import executorch.kernels.quantized  # noqa: F401

    ints = torch.arange(4, dtype=torch.int32)
    program = lower(export(model, (4,), b=ints * 9, s=torch.ones(4), z=ints)).to_executorch().buffer
    assert graphlint.Simulator(program).run(np.zeros(4, "f4"))[0].tolist() == [0, 8, 16, 24]
    with pytest.raises(graphlint.GraphlintError, match=r"unknown.*int32 zero points"):
        graphlint.Simulator(program, firmware=True)


def test_the_commands_add_a_link_and_name_the_line_that_differs(cli, monkeypatch, pte):
    saved(torch.export.export(network(), (X[0],))), np.save("x.npy", X)
    words = "lower", "model.pt2", "--target", U55, "--calibrate", "x.npy", "--firmware"
    result = cli(*words)
    assert result.exit_code == 0 and ".pte ok, firmware ok." in result.stdout
    assert (
        "Memory mode: Shared_Sram" in result.stdout and "must link EthosUBackend" in result.stdout
    )
    assert "firmware ok" in cli("verify", "--firmware", "model.pte", "--inputs", "x.npy").stdout
    assert cli("simulate", "model.pte", "--inputs", "x.npy", "-o", "y.npy").exit_code == 0
    assert cli("simulate", "--firmware", "model.pte", "--inputs", "x.npy", "--expect", "y.npy").exit_code == 0  # fmt: skip

    own = cli(*words, image.arms(image.EXECUTORCH).path, "--output-format", "json")
    assert own.exit_code == 0 and json.loads(own.stdout) and "Inference completed" in own.stderr

    name = "quantized_decomposed::dequantize_per_tensor"
    monkeypatch.setitem(kernels._FUNCTIONS, name, lambda *given: kernels._dequantize(*given) + 1)
    result = cli("verify", "model.pte", "--firmware")
    assert result.exit_code == 1 and f"on the firmware, the result of {name}" in result.stdout


@pytest.mark.parametrize("missing, wanted", [("PATH", "apt install qemu-system-arm"), ("extra", "[firmware]")])  # fmt: skip
def test_one_line_says_what_to_install(missing, wanted, pte, base, tmp_path):
    (tmp_path / "m.pte").write_bytes(pte)
    folder = base / "bin" if missing == "extra" else Path(sys.executable).parent
    variables = os.environ | ({"PATH": ""} if missing == "PATH" else {})
    command = folder / "graphlint", "simulate", "m.pte", "--firmware"
    run = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert run.returncode == 2 and run.stderr.count("\n") == 1 and wanted in run.stderr


@pytest.mark.parametrize("ending", ["del simulator", "os.kill(os.getpid(), 9)"])
def test_qemu_ends_with_its_simulator_and_with_its_process(ending, pte, tmp_path):
    (tmp_path / "m.pte").write_bytes(pte)
    script = f"""import os, graphlint
simulator = graphlint.Simulator("m.pte", firmware=True)
print(simulator._method("forward").runtime.board.qemu._process.pid, flush=True)
{ending}
input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as owner:
        status = Path(f"/proc/{int(owner.stdout.readline())}/stat")

        def is_running():
            try:
                return ") Z" not in status.read_text()
            except OSError:
                return False

        assert not all(is_running() and not time.sleep(0.1) for _ in range(300))
        owner.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
def test_tflite_micro_gives_the_simulators_bits_in_the_arena_that_was_stated(target, cli):
    tflite_models = pytest.importorskip("tflite_models")
    model, _, inputs = tflite_models.model(1, ["conv", "add", "softmax"], "int8")
    Path("m_vela.tflite").write_bytes(compiled := vela.compiled(model, Settings(target)))
    plain, real = both(compiled, inputs, inputs)
    assert plain == real
    assert 1 <= pools_of(compiled, None).sizes["tensor_arena"] / MicroMethod(compiled).smallest_arena() <= 1.1  # fmt: skip
    assert "firmware ok" in cli("verify", "m_vela.tflite", "--firmware").stdout


@pytest.mark.parametrize("seed", [19, 23, 78])
def test_a_tensor_arena_that_is_fullest_while_the_model_loads(seed):
    pytest.importorskip("tflite_models")
    assert on_firmware.judge(seed, "tflite").detail.endswith("tensor_arena 1.000")


def test_a_resource_variable_lasts_from_call_to_call(tmp_path):
    tflite_models = pytest.importorskip("tflite_models")
    from test_tflite import through_vela

    graph = tflite_models.Graph(0, "int8")
    x, handle = graph.input(shape := [1, 4, 4, 3]), graph.tensor([], "int32")
    graph.graph.tensors[handle].type = tflite_models.schema.TensorType.RESOURCE
    graph.operator("VAR_HANDLE", [], handle, "VarHandle", container="", sharedName="sum")
    earlier = graph.operator("READ_VARIABLE", [handle], graph.like(x, shape))
    total = graph.operator("ADD", [x, earlier], graph.like(x, shape), "Add")
    graph.operator("ASSIGN_VARIABLE", [handle, total], 0)
    graph.graph.operators[-1].outputs = []
    through_vela(graph, total, path := tmp_path / "m_vela.tflite")
    plain, real = both(path, *[[np.arange(48, dtype="i1").reshape(shape)]] * 3)
    assert plain == real and len(set(real)) == 3


def test_an_arena_with_cpu_kernels_is_stated_only_once_it_is_measured(cli):
    tflite_models = pytest.importorskip("tflite_models")
    Path("m.tflite").write_bytes(tflite_models.model(1, ["conv"], "int8")[0])
    results = (cli("inspect", "m.tflite", "--output-format", "json", *more) for more in ([], ["--firmware"]))  # fmt: skip
    unknown, measured = (json.loads(r.stdout)["pools"]["model"]["sizes"]["tensor_arena"] for r in results)  # fmt: skip
    assert unknown is None and measured > 500


@pytest.mark.parametrize("name", ["ad", "kws", "resnet8", "vww"])
def test_mlperf_tiny(name, samples, cli):
    model = samples.parent / f"mlperf-tiny/{name}.tflite"
    result = cli("verify", model, "--target", "ethos-u55-128", "--firmware")
    assert result.exit_code == 0 and "firmware ok" in result.stdout


def test_every_kernel_of_cmsis_nn_agrees_with_its_reference():
    outcomes = list(map(on_cmsis_nn.judge, [0, 2, 12, 80, 112]))
    assert {outcome.verdict for outcome in outcomes} == {"agrees on the firmware"}
    used = {name.removesuffix("_nhwc") for outcome in outcomes for name in outcome.detail.split()}
    assert used == set(WRAPPERS)


@pytest.mark.parametrize(
    "layer, shape, core, verdict, reason",
    [
        (nn.Conv1d(4, 8, 3, 2, 1), (1, 4, 17), None, "agrees", ""),
        (nn.Conv1d(4, 8, 3, 2, 1), (1, 4, 16), None, "differs", "conv"),
        (nn.ConvTranspose2d(8, 4, 4, 2, 1), (1, 8, 4, 4), None, "differs", "transpose_conv2d"),
        (
            nn.Sequential(nn.Linear(8, 8), nn.Tanh()),
            (1, 8),
            None,
            "unknown",
            "quantized_activation",
        ),
        (
            Model(lambda m, x: x.maximum(x[:, :, :1, :1])),
            (1, 3, 4, 5),
            None,
            "unknown",
            "broadcasting",
        ),
        (nn.Linear(8, 8), (1, 8), "cortex-m4", "unknown", "cortex-m4"),
    ],
)
def test_cortex_ms_verdict_is_the_real_kernels(layer, shape, core, verdict, reason):
    settings = {"firmware": True, "ignore": ("cmsis-nn-fault",), "core": core}
    _, report = stateful.lowered(layer, torch.randn(2, *shape), "cortex-m", **settings)
    assert report.verdict == verdict and reason in (report.links["firmware"].reason or "")
    assert "CMSIS-NN" not in report.unchecked


def test_vgf_runs_on_the_emulation_layer(monkeypatch):
    if not find_spec("emulation_layer") or not Path("/usr/share/vulkan/icd.d").is_dir():
        pytest.skip("this needs the vgf extra and a Vulkan driver")
    from executorch.backends.arm.vgf import backend

    program, report = stateful.lowered(network(), X[:1], "vgf", firmware=True)
    assert report.verdict == "agrees" and report.accuracy.shipped
    other = graphlint.formats.pte_file.PteFile(stateful.lowered(network(), X[:1], "vgf")[0])
    blob = bytes(other.delegate_parts(other.plans[0].tables(7)[0])[1])
    monkeypatch.setattr(backend, "vgf_compile", lambda *_, **__: blob)
    assert stateful.lowered(network(), X[:1], "vgf", firmware=True)[1].verdict == "differs"
    assert graphlint.Simulator(program, firmware=True).run(X[0])[0].shape == (1, 5)


def test_arms_runner_as_ones_own_build(cli, pte):
    Path("m.pte").write_bytes(pte)
    result = cli("simulate", "m.pte", "--firmware", image.arms(image.EXECUTORCH).path)
    assert result.exit_code == 0 and "Inference completed" in result.stdout


def test_a_runner_with_no_fast_scratch_fails_by_name(cli):
    program, _ = stateful.lowered(network(), X, "ethos-u65-256", memory_mode="Dedicated_Sram_384KB")
    assert "ethosu_fast_scratch" in " ".join(pools_of(program, None).duties)
    plain, real = both(program, [X[0]])
    runner = board.Board(image.arms(image.EXECUTORCH))
    runner.qemu.write(0x9000_0000, program)
    with pytest.raises(
        graphlint.GraphlintError, match="of fast scratch, and the firmware gives it 0"
    ):
        runner.run_to()
    assert plain == real


OWN_VECTORS = """void idle(void) { for (;;) {} }
__attribute__((aligned(1024))) void *const table[] = {0, 0, 0, %s};
int main(void) { say("up"); *(const void *volatile *)0xE000ED08 = table; __builtin_trap(); }"""
SEMIHOSTED = r"""
int call(int number, const void *block) {
    register int r0 __asm__("r0") = number; register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory"); return r0; }
const int file[] = {(int)"start.c", 0, 7};
int main(void) { call(4, "hosted\n"); return call(1, file) == -1 ? 0 : 9; }
"""


@pytest.mark.parametrize(
    "main, status, console, ending",
    [
        ('int main(void) { say("a\\033[2J\\r\\n"); return 0; }', 0, "a\\x1b[2J\n", "ended"),
        ('int main(void) { say("done"); for (;;) {} }', 0, "done\n", "waits for ever in main"),
        ("unsigned char ram; int main(void) { return ram; }", 1, "", "status 127"),
        ("int main(void) { __builtin_trap(); }", 1, "", "the CPU faults in main"),
        ("volatile int n; int main(void) { for (;;) n++; }", 2, "", "still running, in main"),
        ('int main(void) { for (;;) __asm__("wfi"); }', 0, "", "waits for ever in main"),
        (OWN_VECTORS % "idle", 1, "up\n", "the CPU faults, and waits for ever in idle"),
        (OWN_VECTORS % "0", 1, "up\n", "locks up"),
        (SEMIHOSTED, 0, "hosted\n", "ended"),
    ],
)
def test_how_ones_own_build_ends(main, status, console, ending, cli, cross_compiler, monkeypatch):
    if status == 2:
        monkeypatch.setattr(board, "SECONDS", 0.3)
    result = cli("simulate", "--firmware", built(cross_compiler, main))
    assert (result.exit_code, result.stdout) == (status, console) and ending in result.stderr


@pytest.mark.parametrize(
    "damage, cause",
    [("strip", "stripped"), ("cut", "ELF"), ("host", "not a linked program for a Cortex-M"), ("gone", "no such file")],
)  # fmt: skip
def test_a_build_that_cannot_be_run_is_named(damage, cause, cli, cross_compiler):
    elf = Path(built(cross_compiler, "int main(void) { return 0; }", *["-s"] * (damage == "strip")))
    elf.write_bytes({"cut": elf.read_bytes()[:300], "host": Path("/bin/sh").read_bytes()}.get(damage, elf.read_bytes()))  # fmt: skip
    result = cli("simulate", "--firmware", "gone.elf" if damage == "gone" else elf)
    assert result.exit_code == 2 and ".elf: " in result.stderr and cause in result.stderr
