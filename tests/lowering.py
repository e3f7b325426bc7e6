"""Quantizing and lowering tiny models with the real toolchain, and running what comes out."""

import importlib.metadata
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
import torch
import tosa_reference_model
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    arm_quantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint

U55, U85 = "ethos-u55-128", "ethos-u85-256"
RELEASE = tuple(map(int, importlib.metadata.version("executorch").split(".")[:2]))
LENIENT = EdgeCompileConfig(_check_ir_validity=False)


class Model(torch.nn.Module):
    """`Model(lambda m, x: m.fc(x), fc=Linear(...))`. Tensors become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        # torch.export keeps only the frames of functions that are called `forward`.
        code = function.__code__.replace(co_name="forward")
        self.function = FunctionType(
            code, function.__globals__, None, function.__defaults__, function.__closure__
        )
        for name, part in parts.items():
            add = self.register_buffer if isinstance(part, torch.Tensor) else self.add_module
            add(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def sample(*shapes):
    generator = torch.Generator().manual_seed(1)
    return tuple(torch.randn(s, generator=generator) if isinstance(s, tuple) else s for s in shapes)


def export(function, *shapes, **parts):
    return torch.export.export(Model(function, **parts).eval(), sample(*shapes))


def quantize(program, target=U85, runs=None, bits=8):
    inputs = program.example_inputs[0]
    quantizer = EthosUQuantizer(EthosUCompileSpec(target, memory_mode="Shared_Sram"))
    wide = arm_quantizer.get_symmetric_a16w8_quantization_config
    quantizer.set_global(wide() if bits == 16 else get_symmetric_quantization_config())
    observed = prepare_pt2e(program.module(check_guards=False), quantizer)
    for calibration in [inputs] if runs is None else runs:
        observed(*calibration)
    return torch.export.export(convert_pt2e(observed), inputs)


def quantized(function, *shapes, target=U85, **parts):
    return quantize(export(function, *shapes, **parts), target)


def lower(program, target=U85, partitioner=None, **options):
    partitioner = partitioner or EthosUPartitioner(
        EthosUCompileSpec(target, memory_mode="Shared_Sram")
    )
    return to_edge_transform_and_lower(
        program, partitioner=[partitioner], compile_config=LENIENT, **options
    )


def calls(program):
    program = program.exported_program() if hasattr(program, "exported_program") else program
    return [node for node in program.graph.nodes if node.op == "call_function"]


def count(program, *words):
    return sum(any(word in str(node.target) for word in words) for node in calls(program))


def delegates(edge):
    return count(edge, "executorch_call_delegate")


def outputs(program, *inputs):
    return torch.utils._pytree.tree_leaves(program.module()(*(inputs or program.example_inputs[0])))


@contextmanager
def tosa_capture():
    """The TOSA flatbuffer that each Ethos-U blob was compiled from."""
    from executorch.backends.arm.ethosu import EthosUBackend

    compile_tosa = EthosUBackend._compile_tosa_flatbuffer
    sources = {}

    def capture(tosa, *args, **kwargs):
        result = compile_tosa(tosa, *args, **kwargs)
        sources[bytes(getattr(result, "processed_bytes", result))] = bytes(tosa)
        return result

    EthosUBackend._compile_tosa_flatbuffer = staticmethod(capture)
    try:
        yield sources
    finally:
        EthosUBackend._compile_tosa_flatbuffer = staticmethod(compile_tosa)


class _OnReferenceModel(torch.overrides.TorchFunctionMode):
    """An oracle that shares no code with graphlint's own `verify`, nor with its executor."""

    def __init__(self, sources):
        super().__init__()
        self.sources = sources

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if "executorch_call_delegate" not in str(func):
            return func(*args, **(kwargs or {}))
        blob = bytes(args[0].processed_bytes)
        inputs = [np.ascontiguousarray(value.detach().numpy()) for value in args[1:]]
        results, status = tosa_reference_model.run(self.sources.get(blob, blob), inputs)
        assert status == tosa_reference_model.GraphStatus.TOSA_VALID
        fakes = [node.meta["val"] for node in args[0].original_module.graph.output_node().args[0]]
        return [
            torch.frombuffer(bytearray(result.tobytes()), dtype=fake.dtype).reshape(
                tuple(fake.shape)
            )
            for result, fake in zip(results, fakes)
        ]


def run_lowered(edge, inputs, sources=None):
    return run_module(edge.exported_program().module(), inputs, sources)


def run_module(module, inputs, sources):
    with _OnReferenceModel(sources or {}):
        return torch.utils._pytree.tree_leaves(module(*inputs))


def simulated(edge, inputs):
    """The results of the bytes that ship."""
    arrays = [value.detach().numpy() for value in inputs]
    return list(
        map(torch.from_numpy, graphlint.Simulator(edge.to_executorch().buffer).run(*arrays))
    )


def lower_and_run(program, target=U85, inputs=None):
    with tosa_capture() as sources:
        edge = lower(program, target)
    return edge, run_lowered(edge, inputs or program.example_inputs[0], sources)


def assert_close(got, wanted, steps=4):
    """Within a few steps of an int8 grid that spans the wanted values."""
    assert len(got) == len(wanted)
    for actual, expected in zip(got, wanted):
        span = max(expected.max().item(), 0) - min(expected.min().item(), 0)
        torch.testing.assert_close(actual, expected, rtol=0, atol=steps * span / 255 + 1e-6)


def on_runtime(manager, inputs_per_call, slot=0):
    """One output of each call on ExecuTorch's own runtime."""
    from executorch.runtime import Runtime

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pte")
        path.write_bytes(manager.buffer)
        program = Runtime.get().load_program(path)
        method = program.load_method("forward")
        return [method.execute(list(inputs))[slot].clone() for inputs in inputs_per_call]


def named(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]


def caught(rule, action, **options):
    """The finding with which a check-only guard stops `action`."""
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard(**options):
        action()
    findings = named(raised.value.report, rule)
    assert [finding.severity for finding in findings][:1] == ["error"], raised.value
    return findings[0]


def mended(rule, action, **options):
    """What `action` gives under a guard that fixes `rule`."""
    with graphlint.guard(fix=True, **options) as report:
        result = action()
    assert named(report, rule) and all(finding.fixed for finding in named(report, rule)), report
    return result


def live_on(*releases):
    return pytest.mark.skipif(
        RELEASE not in releases, reason=f"stock has this fault on {releases} only"
    )


def saved(program, path="model.pt2", **options):
    torch.export.save(program, path, **options)
    return Path(path)
