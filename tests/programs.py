"""Programs and passes that the tests of several rules share."""

import contextlib
import json
import zipfile

import torch
from executorch.exir import to_edge
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.pass_base import ExportPass, PassResult
from lowering import (
    U85,
    Model,
    assert_close,
    calls,
    export,
    lower_and_run,
    on_runtime,
    outputs,
    quantize,
)
from torch import nn

import graphlint

IMAGE = (2, 3, 4, 5)


def off_by(function, program, **parts):
    """The largest error against the float model, over the last four values."""
    wanted = torch.utils._pytree.tree_leaves(Model(function, **parts)(*program.example_inputs[0]))
    return (outputs(program)[-1] - wanted[-1]).flatten()[-4:].abs().max().item()


def without_rounding(program, word):
    """As if the quantizer had not annotated the result of an operator."""
    operator = next(node for node in calls(program) if word in node.name)
    for quantize_node in list(operator.users):
        for dequantize in quantize_node.users:
            dequantize.replace_all_uses_with(operator)
            program.graph_signature.replace_all_uses(dequantize.name, operator.name)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


CALLS = [(torch.full((1, 4), float(n)),) for n in (1, 2, 3, 4)]


def stateful(function, start=0.0):
    return export(function, (1, 4), **{name: torch.full((1, 4), start) for name in "ab"})


def firsts(results):
    return [round(result.flatten()[0].item(), 1) for result in results]


def run(program, config=None):
    return firsts(on_runtime(to_edge(program).to_executorch(config), CALLS))


def survives(m, x):
    m.a.copy_(m.a + x)
    return m.a + x


def quantized_and_run(program):
    """Calibration has to see the state grow."""
    converted = quantize(program, runs=[(torch.ones(1, 4),)] * 4)
    module = converted.module()
    return converted, firsts([module(torch.ones(1, 4)) for _ in range(3)])


def stock_is_wrong(program, target=U85):
    with contextlib.suppress(Exception):
        edge, got = lower_and_run(program, target)
        assert_close(got, outputs(program))
        return graphlint.check(edge).errors != []
    return True


class Recording(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(processed_bytes=b"recorded")


class Tagging(Partitioner):
    """Tags the nodes that `choose` names a partition for."""

    def __init__(self, choose):
        super().__init__()
        self.choose = choose

    def partition(self, exported_program):
        tags = {}
        for node in exported_program.graph.nodes:
            if node.op != "output" and (tag := self.choose(node)):
                node.meta["delegation_tag"] = tag
                tags[tag] = DelegationSpec("Recording", [])
        return PartitionResult(exported_program, tags)


class Harmless(ExportPass):
    pass


BASELINE_VERSION_1 = {
    "version": 1,
    "models": {
        "model.pt2": {
            "cycles": 10, "sram": 10**6,
            "findings": [
                {"rule": "float-io", "module": "", "operator": "input", "severity": "warning", "stage": "edge", "count": 1}
            ],
        }
    },
}  # fmt: skip


def wasteful():
    return export(lambda m, x: m.fc(x.t().t()), (2, 4), fc=nn.Linear(4, 4))


def delay_line():
    def step(m, x):
        m.b.copy_(m.a)
        m.a.copy_(x)
        return m.b + 1

    return export(step, (2,), a=torch.zeros(2), b=torch.zeros(2))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (name,) = (name for name in members if name.endswith("models/model.json"))
    document = json.loads(members[name])
    change(document["graph_module"])
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in (members | {name: json.dumps(document)}).items():
            archive.writestr(member, data)
    return path


class Outputs(ExportPass):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def call(self, graph_module):
        output = graph_module.graph.output_node()
        output.args = (self.change(*output.args[0]),)
        graph_module.recompile()
        return PassResult(graph_module, True)


def widening(target):
    """Its middle tensors are many times the size of its input and output."""
    from lowering import quantized

    layers = torch.nn.Sequential(
        torch.nn.Conv2d(4, 64, 1),
        torch.nn.Conv2d(64, 64, 3, 1, 1, groups=64),
        torch.nn.Conv2d(64, 4, 1),
    )
    return quantized(lambda m, x: m.layers(x), (1, 4, 48, 48), target=target, layers=layers)
