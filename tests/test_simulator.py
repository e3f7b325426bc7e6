"""A `.pte` on the simulator, held to the TOSA reference model and to ExecuTorch's own runtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from lowering import (
    U55,
    U85,
    Model,
    delegates,
    export,
    lower_and_run,
    on_runtime,
    quantize,
    quantized,
    simulated,
)
from torch import nn
from torch.nn import functional as F

import graphlint

IMAGE = (1, 4, 6, 6)
OPERATORS = {
    "bilinear": lambda m, x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    "where": lambda m, x: (torch.where(x > x.tanh(), x, -x), x >= 0.3),
    "gather": lambda m, x: x.flatten(1, 2)[0].index_select(0, m.rows),
    "flip": lambda m, x: x.flip(2).flip(1).abs(),
    "attention": lambda m, x: (x @ x.transpose(2, 3)).softmax(-1) @ x,
    "on the cpu": lambda m, x: m.c(m.c(x).topk(6, 2)[0]).topk(2)[0],
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_stream_gives_the_reference_models_bits(name):
    parts = {"c": nn.Conv2d(4, 4, 1), "rows": torch.tensor([5, 0, 5, 23], dtype=torch.int32)}
    program = quantized(OPERATORS[name], IMAGE, **parts)
    edge, wanted = lower_and_run(program)
    assert delegates(edge)
    assert all(map(torch.equal, simulated(edge, program.example_inputs[0]), wanted))


@pytest.mark.every_release
@pytest.mark.parametrize(("target", "bits"), [(U55, 8), (U85, 8), (U55, 16), (U85, 16)])
def test_a_small_network_on_every_release(target, bits):
    layers = nn.Sequential(
        nn.Conv2d(4, 24, 3, 2, 1), nn.ReLU(), nn.Conv2d(24, 24, 3, groups=24), nn.Sigmoid()
    )
    program = quantize(export(lambda m, x: m.layers(x), IMAGE, layers=layers), target, bits=bits)
    edge, (wanted,) = lower_and_run(program, target)
    assert torch.equal(simulated(edge, program.example_inputs[0])[0], wanted)


def stateful(m, x):
    m.h.add_(x)
    return torch.cond(m.h.sum() > 9, lambda v: v.sin(), lambda v: v.cumsum(1), (m.h * 1,))


def dynamic():
    model = Model(lambda m, x: m.fc(x).reshape(x.shape[0] * 2, 2).softmax(0), fc=nn.Linear(4, 4))
    rows = torch.export.Dim("rows", max=8)
    return torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=(({0: rows},),))


@pytest.mark.parametrize("build", [dynamic, lambda: export(stateful, (2, 4), h=torch.zeros(2, 4))])
def test_state_branches_and_sizes_are_the_runtimes(build):
    manager, calls = to_edge(build()).to_executorch(), [(torch.rand(2, 4),) for _ in range(4)]
    simulator = graphlint.Simulator(manager.buffer)
    for (x,), wanted in zip(calls, on_runtime(manager, calls)):
        np.testing.assert_allclose(simulator.run(x.numpy())[0], wanted, atol=1e-5)


def test_weights_in_a_ptd_beside_the_file(tmp_path):
    program = export(lambda m, x: m.fc(x), (1, 4), fc=nn.Linear(4, 4))
    manager = to_edge(program).to_executorch(ExecutorchBackendConfig(external_constants=True))
    (path := tmp_path / "m.pte").write_bytes(manager.buffer)
    with pytest.raises(graphlint.GraphlintError, match=r"no \.ptd"):
        graphlint.Simulator(path)
    manager.write_tensor_data_to_file(str(tmp_path))
    (x,) = program.example_inputs[0]
    np.testing.assert_allclose(
        graphlint.Simulator(path).run(x)[0], program.module()(x).detach(), atol=1e-6
    )


@pytest.fixture
def model(cli):
    program = quantized(lambda m, x: m.fc(x).tanh(), (1, 4), fc=nn.Linear(4, 12))
    edge, (wanted,) = lower_and_run(program)
    Path("m.pte").write_bytes(edge.to_executorch().buffer)
    np.savez("in.npz", x=program.example_inputs[0][0]), np.savez("right.npz", wanted)
    return wanted.numpy()


def test_the_command_prints_writes_and_compares(model, cli):
    result = cli(
        "simulate", "m.pte", "--inputs", "in.npz", "-o", "out.npz", "--expect", "right.npz"
    )
    assert result.exit_code == 0 and f"at {model.argmax()}," in result.stdout
    assert np.array_equal(np.load("out.npz")["arr_0"], model)
    np.save("wrong.npy", -model)
    result = cli("simulate", "m.pte", "--inputs", "in.npz", "--expect", "wrong.npy")
    assert result.exit_code == 1 and "differs in 12 of 12" in result.stdout
    assert "conv " in cli("inspect", "m.pte", "--commands").stdout


def test_wrong_inputs_are_named(model):
    simulator, x = graphlint.Simulator("m.pte"), np.ones((1, 4), np.float32)
    for inputs, words in (
        ([x.T], r"float32\[4, 1\]"),
        ([x.astype(float)], "float64"),
        ([x, x], "got 2"),
    ):
        with pytest.raises(graphlint.GraphlintError, match=rf"m\.pte: .*{words}"):
            simulator.run(*inputs)
    with pytest.raises(graphlint.GraphlintError, match="mean 'forward'"):
        simulator.run(x, method="froward")


def test_without_torch_a_delegate_runs_and_a_cpu_operator_is_named(model, base):
    Path("cpu.pte").write_bytes(
        to_edge(export(lambda m, x: x.sin(), (1, 4))).to_executorch().buffer
    )
    command = [base / "bin/graphlint", "simulate", "--inputs", "in.npz"]
    subprocess.run([*command, "m.pte", "--expect", "right.npz"], check=True)
    assert b"aten::sin.out" in subprocess.run([*command, "cpu.pte"], capture_output=True).stderr


def test_a_vendors_mobilenet_sees_a_palace(samples):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    pixels = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((224, 224))) / 255
    image = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None]
    simulator = graphlint.Simulator(samples.parent / "firmware/himax_mobilenetv2_u55.pte")
    scale, zero_point = (simulator.run(method=f"input0_{name}")[0] for name in ("scale", "zp"))
    (scores,) = simulator.run(
        np.clip(np.round(image / scale) + zero_point, -128, 127).astype(np.int8)
    )
    assert scores.argmax() == 698
