"""Each link starts where the last one ended, and its calls reach all of the program."""

import copy

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import U85, Model, caught, export, lower, quantize
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint
from graphlint.toolchain.fx.inputs import Inputs
from graphlint.toolchain.fx.reader import mirror_of

X = torch.randn(2, 8, generator=torch.Generator().manual_seed(4))


def converted(between=lambda prepared: None):
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config())
    program = torch.export.export(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), (X,))
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    between(prepared)
    prepared(X)
    return convert_pt2e(prepared)


def edited(module):
    next(b for b in module.buffers() if b.dtype == torch.int8 and b.dim() == 2)[0, 0] ^= 1
    return module


def rescaled(module):
    (last,) = module.graph.output_node().all_input_nodes
    for node in (last, last.args[0]):
        node.update_arg(1, node.args[1] * 1.002)
    module.recompile()
    return module


CHANGES = {
    "another scale": lambda a, b: rescaled(a),
    "negated": lambda a, b: Model(lambda m, x: -m.inner(x), inner=a),
    "another": lambda a, b: b,
    "edited in place": lambda a, b: edited(a),
    "an edited copy": lambda a, b: edited(copy.deepcopy(a)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_another_program_than_the_converted_one_is_not_from_the_float_model(change):
    def lowering(other=converted()):  # noqa: B008
        lower(torch.export.export(CHANGES[change](converted(), other), (X,))).to_executorch()

    with graphlint.guard() as report:
        lowering()
    assert (report.start, report.accuracy, report.verdict) == ("given program", None, "agrees")
    assert "rewritten" not in report.links and "From the given program" in str(report)
    assert "min-sqnr" in caught("unverified", lowering, min_sqnr=20).message


@pytest.mark.parametrize("decomposes", [False, True])
def test_each_of_two_models_keeps_its_own_float_model(decomposes):
    with graphlint.guard(min_sqnr=20) as report:
        programs = [torch.export.export(converted(), (X,)) for _ in range(2)]
        edges = [lower(p.run_decompositions() if decomposes else p) for p in programs]
        edges[0].to_executorch(), edges[1].to_executorch()
    assert (report.start, report.verdict, report.accuracy.shipped) == (
        "float model",
        "agrees",
        True,
    )


def test_a_dynamic_batch_may_be_exported_for_one_size():
    model = Model(lambda m, x: m.fc(x.relu().view(x.size(0), -1)), fc=nn.Linear(8, 4))
    sizes = (({0: torch.export.Dim("batch", max=64)},),)
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85)).set_global(get_symmetric_quantization_config())  # fmt: skip
    with graphlint.guard(min_sqnr=20) as report:
        program = torch.export.export(model, (X,), dynamic_shapes=sizes)
        (prepared := prepare_pt2e(program.module(check_guards=False), quantizer))(X)
        lower(torch.export.export(convert_pt2e(prepared), (X[:1],))).to_executorch()
    assert (report.start, report.accuracy.shipped) == ("float model", True)


@pytest.mark.parametrize("rows, order", [(8, "ab"), (8, "ba"), (1, "ba")])
def test_twin_methods_are_each_judged_on_their_own_data(rows, order):
    """Below 8, int16 gets the observer's smallest scale, so both become the same program."""
    torch.manual_seed(0)
    model = Model(lambda m, x: m.fc(x.log() / 4), fc=nn.Linear(16, 16))
    data = {"b": 10 ** (3 * torch.rand(4, 1, 8, 16) - 2.2), "a": torch.rand(4, 1, rows, 16) * 5 + 2}
    with graphlint.guard(fix=True, select=["coarse-table"]):
        programs = {
            name: quantize(torch.export.export(model, (own[0],)), U85, zip(own), bits=16)
            for name, own in data.items()
        }
        pte = lower({name: programs[name] for name in order}).to_executorch().buffer
    (got,) = graphlint.Simulator(pte).run(x := data["b"][0], method="b")
    assert (model(x) - torch.tensor(got)).norm() < model(x).norm() / 100


def test_weights_that_change_after_preparing_move_the_start():
    with graphlint.guard() as report:
        module = converted(lambda prepared: next(prepared.parameters()).data.mul_(1.05))
        lower(torch.export.export(module, (X,))).to_executorch()
    assert report.start == "prepared model" and "rewritten" not in report.links


def test_an_edge_program_that_is_edited_by_hand_moves_the_start():
    with graphlint.guard() as report:
        edge = lower(quantize(export(lambda m, x: x.tanh(), X)))
        graph = edge.exported_program().graph
        (last,) = graph.output_node().args[0]
        last.update_arg(1, last.args[1] * 2)
        edge.exported_program().graph_module.recompile()
        edge.to_executorch()
    assert (report.start, report.accuracy) == ("given edge program", None)


class Changing(ExportPass):
    """Gives one operator other arguments."""

    def __init__(self, target, change):
        super().__init__()
        self.target, self.change = target, change

    def call_operator(self, op, args, kwargs, meta):
        op, args = self.change(op, args) if op == self.target else (op, args)
        return super().call_operator(op, args, kwargs, meta)


def through(program, *passes):
    return lambda: to_edge(program).transform(list(passes)).to_executorch()


def as_tanh(target):
    return Changing(target, lambda _, args: (ops.edge.aten.tanh.default, args))


@pytest.mark.parametrize("test", [lambda x: x.sum() > 0, lambda x: x.abs().max() < 50])
def test_a_branch_that_the_example_does_not_take(test):
    program = export(lambda m, x: torch.cond(test(x), torch.sin, torch.cos, [x]), X.abs())
    caught("result-mismatch", through(program, as_tanh(ops.edge.aten.cos.default)))


def test_a_branch_that_no_input_takes_is_unknown():
    program = export(lambda m, x: torch.cond(x.sum() == 12.345, torch.sin, torch.cos, [x]), X)
    with graphlint.guard() as report:
        through(program)()
    assert report.verdict == "unknown" and "1 of its 2 branches" in report.links["edge"].reason


@pytest.mark.parametrize("rows", [4, 200])
def test_a_size_that_is_baked_in(rows):
    """With 200 only the far end of the range shows it."""
    sizes = ({0: torch.export.Dim("rows", min=2, max=256)},)
    model = Model(lambda m, x: x[0:1000].sum(0))
    program = torch.export.export(model, (torch.randn(4, 8),), dynamic_shapes=(sizes,))

    class Baking(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.sum.dim_IntList:
                cut = ops.edge.aten.slice_copy.Tensor
                args = super().call_operator(cut, (args[0], 0, 0, rows), {}, meta), *args[1:]
            return super().call_operator(op, args, kwargs, meta)

    caught("result-mismatch", through(program, Baking()))


@pytest.mark.parametrize("length", [16, 40])
def test_a_ring_buffer_that_breaks_when_it_wraps(length):
    def step(m, x):
        m.ring.index_put_((m.at % length,), x)
        m.at.add_(1)
        return m.ring.sum(0)

    program = export(step, (1, 2), ring=torch.zeros(length, 2), at=torch.zeros(1, dtype=torch.long))

    class Sticking(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if "remainder" in str(op):
                op, args = ops.edge.aten.clamp.default, (args[0], 0, length - 1)
            return super().call_operator(op, args, kwargs, meta)

    caught("result-mismatch", through(program, Sticking()))
    with graphlint.guard(fix=True) as report:
        through(program)()
    assert report.verdict == "agrees"


COUNTERS = {
    "a size in a buffer": (lambda m: m.at.add_(1) % m.size, "remainder", "minimum"),
    "a mask": (lambda m: m.at.add_(1) & 31, "bitwise_and", 1023),
    "a phase": (lambda m: m.phase.add_(0.03125) % 1, "remainder", 9),
    "a hop": (lambda m: m.at.add_(160) % 4800, "remainder", 9600),
    "a countdown": (lambda m: m.left.sub_(1) > 0, "gt", -99),
}


@pytest.mark.parametrize("counter", COUNTERS)
def test_a_counter_runs_until_it_turns(counter):
    count, name, other = COUNTERS[counter]
    state = {"at": [0], "size": [30], "left": [30], "phase": [0.0]}
    program = export(lambda m, x: x * count(m), (1, 2), **{k: torch.tensor(v) for k, v in state.items()})  # fmt: skip

    class Breaking(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if f"aten.{name}." in str(op):
                op, args = (ops.edge.aten.minimum.default, args) if other == "minimum" else (op, (args[0], other))  # fmt: skip
            return super().call_operator(op, args, kwargs, meta)

    caught("result-mismatch", through(program, Breaking()))
    with graphlint.guard(fix=True) as report:
        through(program)()
    assert report.verdict == "agrees"


@pytest.mark.parametrize("ids", [torch.tensor([[3]]), torch.zeros(1, 6, dtype=torch.int32)])
def test_token_ids_differ_from_call_to_call(ids):
    graph = mirror_of(export(lambda m, x: m.table(x.flatten()), ids, table=nn.Embedding(500, 4)))
    (first,), (second,) = Inputs(False).calls(graph)
    assert not torch.equal(first, second) and 0 <= second.min() <= second.max() < 500


@pytest.mark.parametrize(
    "module, name", [("verify.opaque", "with_ends"), ("trials.lowering", "lowered")]
)
def test_a_crash_of_our_own_in_a_trial_is_loud(module, name, monkeypatch):
    def crash(*_):
        raise KeyError("ours")

    monkeypatch.setattr(f"graphlint.toolchain.{module}.{name}", crash)
    layers = nn.Sequential(nn.Conv2d(2, 4, 5, 5), nn.ReLU(), nn.Conv2d(4, 2, 1))
    program, calls = (
        torch.export.export(layers, (x := torch.randn(1, 2, 20, 20),)),
        [("forward", [x])],
    )
    settings = graphlint.settings.Settings(U85 if name == "lowered" else "xnnpack", fix=True)
    with pytest.raises(graphlint.GraphlintError, match="ours"):
        graphlint.commands.tasks.lower({"forward": program}, settings, graphlint.Report(), calibration=calls)  # fmt: skip
