"""TFLite's files, against published outputs and TFLite Micro's own interpreter."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphlint
from graphlint.commands import tflite_files
from graphlint.formats.c_source import CSource
from graphlint.settings import Settings
from graphlint.vela import tflite as vela

runtime = pytest.importorskip("tflite_micro").runtime
tflite_models = pytest.importorskip("tflite_models")

SHARED = Path(__file__).resolve().parents[2] / "shared"
COMPILERS = {
    "u55": Settings("ethos-u55-128"),
    "legacy": Settings("ethos-u65-256", vela_flags=("--debug-force-legacy-core",)),
    "u85": Settings("ethos-u85-256"),
}


def public(folder):
    if not (SHARED / folder).is_dir():
        pytest.skip("the public files are not beside this checkout")
    return SHARED / folder


def interpreted(model, inputs):
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**24)
    for index, value in enumerate(inputs):
        interpreter.set_input(value, index)
    interpreter.invoke()
    return interpreter.get_output(0)


def test_arms_own_files_give_arms_outputs():
    for path in public("goldens").glob("*_vela.tflite"):
        given, wanted = (
            np.load(str(path).replace("vela.tflite", n)) for n in ("input0.npy", "expected.npy")
        )
        assert np.array_equal(graphlint.Simulator(path).run(given)[0], wanted), path.name


@pytest.mark.parametrize("compiler", COMPILERS)
def test_published_int16_operators(compiler):
    for path in public("goldens/seanet").glob("*.tflite"):
        inputs = map(np.load, sorted(path.parent.glob(f"{path.stem}_input*.npy")))
        simulator = graphlint.Simulator(vela.compiled(path.read_bytes(), COMPILERS[compiler]))
        wanted = np.load(path.with_name(f"{path.stem}_expected.npy"))
        assert np.array_equal(simulator.run(*inputs)[0].ravel(), wanted.ravel()), path.name


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_operators_give_the_interpreters_bits(compiler, dtype):
    chains = ["conv", "max_pool", "softmax"], ["leaky_relu", "tanh"], ["depthwise", "logistic"]
    for kinds in chains:
        model, _, inputs = tflite_models.model(1, kinds, dtype)
        (got,) = graphlint.Simulator(vela.compiled(model, COMPILERS[compiler])).run(*inputs)
        assert np.array_equal(got, interpreted(model, inputs)), kinds


def test_a_c_array_is_read_without_torch_and_a_cpu_operator_runs(tmp_path, base):
    model, _, inputs = tflite_models.model(2, ["conv"], "int8")
    header = tmp_path / "model.h"
    (source := CSource(header)).program(vela.compiled(model, COMPILERS["u55"]))
    header.write_bytes(source.finished())
    np.save(tmp_path / "x.npy", inputs[0]), np.save(tmp_path / "y.npy", interpreted(model, inputs))
    for words in ("check", "inspect", "simulate --inputs x.npy --expect y.npy"):
        subprocess.run([base / "bin/graphlint", *words.split(), header], cwd=tmp_path, check=True)
    assert np.array_equal(graphlint.Simulator(model).run(*inputs)[0], interpreted(model, inputs))


def test_verify_names_the_first_wrong_operator_and_lets_rounding_pass(cli, monkeypatch):
    Path("m.tflite").write_bytes(tflite_models.model(0, ["mul", "abs"], "int16")[0])
    rounded = cli("verify", "m.tflite", "--target", "ethos-u55-128")
    assert rounded.exit_code == 0 and "by one step: MUL" in rounded.stdout

    compiled = vela.compiled

    def with_another_slope(model, settings):
        for slope in (0.01, 0.2, 0.3):
            model = model.replace(np.float32(slope).tobytes(), np.float32(0.7).tobytes())
        return compiled(model, settings)

    monkeypatch.setattr(tflite_files, "compiled", with_another_slope)
    Path("m.tflite").write_bytes(
        tflite_models.model(1, ["conv", "add", "leaky_relu", "max_pool"])[0]
    )
    wrong = cli("verify", "m.tflite", "--target", "ethos-u55-128")
    assert wrong.exit_code == 1 and "operator 2, LEAKY_RELU" in wrong.stdout


def test_a_cut_off_file_is_named(cli):
    Path("m.tflite").write_bytes(tflite_models.model(1, ["conv"])[0][:200])
    for command in ("check", "simulate", "inspect"):
        result = cli(command, "m.tflite")
        assert result.exit_code == 2 and "m.tflite: " in result.stderr


def through_vela(graph, output, path):
    graph.graph.outputs, builder = [output], tflite_models.flatbuffers.Builder(0)
    builder.Finish(graph.model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(vela.compiled(bytes(builder.Output()), COMPILERS["u55"]))
    return [finding.rule for finding in graphlint.check(path).findings]


@pytest.mark.parametrize("name", ["TANH", "ABS"])
def test_floats_that_vela_leaves_on_the_cpu(name, tmp_path):
    def floats(graph, x):
        return graph.operator(name, [x], graph.tensor([1, 4, 4, 3], "float32"))

    graph = tflite_models.Graph(0, "int8")
    graph.graph.inputs = [graph.tensor([1, 4, 4, 3], "float32")]
    assert through_vela(graph, floats(graph, 0), tmp_path / "m_vela.tflite") == [
        "nothing-delegated"
    ]
    graph = tflite_models.Graph(0, "int8")
    x = graph.layer("logistic", graph.input([1, 4, 4, 3]))
    x = graph.operator("DEQUANTIZE", [x], graph.tensor([1, 4, 4, 3], "float32"))
    assert "cpu-fallback" in through_vela(graph, floats(graph, x), tmp_path / "m_vela.tflite")


@pytest.mark.parametrize("steps, layers", [(1, 1), (3, 2)])
def test_the_state_of_an_lstm_is_no_input(steps, layers, tmp_path):
    graph = tflite_models.Graph(0, "int8")
    x = graph.input([1, steps, 8])
    for _ in range(layers):
        weights, biases = zip(*(graph.weights(x, [8, 8], 0, False) for _ in range(8)))
        state = graph.tensor([1, 8], "int8", 1 / 128), graph.tensor([1, 8], "int16", 2**-12)
        for index in state:
            graph.graph.tensors[index].isVariable = True
        operands = x, *weights, -1, -1, -1, *biases[:4], -1, -1, *state, -1, -1, -1, -1
        x = graph.operator(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, graph.tensor([1, steps, 8], "int8", 1 / 128),
            "UnidirectionalSequenceLSTM", fusedActivationFunction=4, cellClip=10.0,
        )  # fmt: skip
        inner = [graph.tensor([0], "int8", 1 / 128) for _ in range(5)]
        graph.graph.operators[-1].intermediates = inner
    assert through_vela(graph, x, path := tmp_path / "m_vela.tflite") == []
    assert graphlint.Simulator(path).state()


@pytest.mark.parametrize("pattern", ["{}", "serving_default_{}:0"])
def test_inputs_are_bound_by_their_tensors_names(cli, pattern):
    graph = tflite_models.Graph(0, "int8")
    inputs = [graph.input([1, 4]) for _ in range(2)]
    for index, name in zip(inputs, ("left", "right")):
        graph.graph.tensors[index].name = pattern.format(name)
    output = graph.operator("SUB", inputs, graph.activation([1, 4], 8), "Sub")
    through_vela(graph, output, Path("m_vela.tflite"))
    np.savez("in.npz", right=np.zeros((1, 4)), left=np.ones((1, 4)))
    np.save("gold.npy", np.ones((1, 4)))
    given = "--inputs", "in.npz", "--expect", "gold.npy", "--tolerance", 0.1
    assert cli("simulate", "m_vela.tflite", *given).exit_code == 0


@pytest.mark.parametrize("compiler", COMPILERS)
def test_an_operator_on_the_cpu_has_velas_own_reason(compiler, cli):
    graph = tflite_models.Graph(0, "int8")
    x = graph.layer("logistic", graph.input([1, 4, 300, 3]))
    window = {"filterWidth": 300, "filterHeight": 1, "strideW": 1, "strideH": 1}
    x = graph.operator("AVERAGE_POOL_2D", [x], graph.like(x, [1, 4, 300, 3]), "Pool2D", **window)
    x = graph.operator("SIN", [x], graph.like(x, [1, 4, 300, 3]))
    x = graph.operator("DEQUANTIZE", [x], graph.tensor([1, 4, 300, 3], "float32"))
    x = graph.operator("ABS", [x], graph.tensor([1, 4, 300, 3], "float32"))
    graph.graph.outputs, builder = [x], tflite_models.flatbuffers.Builder(0)
    builder.Finish(graph.model.Pack(builder), file_identifier=b"TFL3")
    settings = COMPILERS[compiler]
    Path("m_vela.tflite").write_bytes(vela.compiled(bytes(builder.Output()), settings))

    def reasons(*options):
        found = json.loads(cli("check", "--output-format", "json", *options).stdout)["findings"]
        return {f["operator"]: f["notes"].get("reason") for f in found}

    flags = (f"--vela-flags={flag}" for flag in settings.vela_flags)
    found = reasons("--target", settings.target, *flags)
    assert "kernel" in found["average_pool_2d"].lower()
    assert found["sin"] == f"Vela has no SIN for an {settings.target}"
    assert reasons()["sin"] == found["sin"]
    assert reasons("--no-lower") == dict.fromkeys(found) | {"abs": "it computes in floats"}
