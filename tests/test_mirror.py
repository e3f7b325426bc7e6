"""A file and a live program give the same mirror, and the verifier reads both."""

import pytest
import torch
from lowering import Model, export, quantized, saved
from torch import nn

import graphlint
from graphlint.formats import reading
from graphlint.ir import operators
from graphlint.ir.mirror import Mirror, Node, Ref
from graphlint.toolchain.fx.reader import mirror_of, target_name


def outline(mirror):
    def plain(value):
        return outline(value) if isinstance(value, Mirror) else value

    nodes = {
        n.name: (
            n.op,
            n.target,
            {k: plain(v) for k, v in n.args.items()},
            n.shape,
            n.dtype,
            n.dim_order,
        )
        for n in mirror.nodes
    }
    sources = {n.name: n.source for n in mirror.nodes if n.op not in ("input", "getitem")}
    return nodes, sources, mirror.outputs, mirror.input_specs, mirror.output_specs


def dynamic():
    model = Model(lambda m, x: x.reshape(x.shape[0] * 2, 3).t().relu() + x.shape[0])
    return torch.export.export(
        model, (torch.ones(4, 6),), dynamic_shapes=(({0: torch.export.Dim("n")},),)
    )


def loop(m, x):
    count = torch.zeros((), dtype=torch.int64)
    return torch.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v.sin()), (count, x))[1]


PROGRAMS = {
    "layers": lambda: export(
        lambda m, x: m.c(x).mean((2, 3), keepdim=True), (1, 3, 4, 4), c=nn.Conv2d(3, 2, 1)
    ),
    "quantized": lambda: quantized(
        lambda m, x: m.fc(x).relu().split(2, 1), (2, 4), fc=nn.Linear(4, 4)
    ),
    "state": lambda: export(
        lambda m, x: m.h.add_(x) * 2, (2,), h=torch.ones(2)
    ).run_decompositions(),
    "literals": lambda: export(
        lambda m, x: (x.clamp(max=float("inf")).to(torch.float16), None, x.max(0)[1]), (2, 2)
    ),
    "symbolic": dynamic,
    "cond": lambda: export(
        lambda m, x: torch.cond(x.sum() > 0, lambda v: v.sin(), lambda v: v * 2, (x,)), (3,)
    ),
    "while": lambda: export(loop, (3,)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_file_and_its_live_program_have_one_mirror(name, tmp_path):
    program = PROGRAMS[name]()
    (stored,) = reading.read(saved(program, tmp_path / "m.pt2")).mirrors
    assert outline(stored) == outline(mirror_of(program))
    assert not graphlint.check(tmp_path / "m.pt2").errors


def test_edges_keep_argument_positions():
    graph = mirror_of(export(lambda m, x: (y := x * x, y), (2,))).graph
    assert sorted(graph["inputs_0"]["mul"]) == ["other", "self"]
    assert len(graph["mul"]["<output>"]) == 2


def test_strided_weights_are_read_in_row_major_order(tmp_path):
    weights = torch.arange(12.0).reshape(3, 4).t()[1:]
    (mirror,) = reading.read(
        saved(export(lambda m, x: x + m.w, (3, 3), w=weights), tmp_path / "m.pt2")
    ).mirrors
    assert mirror["b_w"].read() == weights.contiguous().numpy().tobytes()


def test_the_table_of_effects_agrees_with_torch():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace != "aten" or packet.startswith(("_", "cudnn", "miopen", "mkldnn")):
            continue
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        arguments = operator._schema.arguments
        if any(argument.is_out for argument in arguments) or not arguments:
            continue
        if not operator._schema.returns:
            continue
        if operator._schema.is_mutable or torch.Tag.nondeterministic_seeded in operator.tags:
            target = target_name(operator)
            args = {
                arguments[0].name: Ref("x"),
                "more": Ref("y"),
                "train": True,
                "training": True,
                "dropout_p": 0.5,
            }
            assert not operators.is_pure(Node("n", operators.canonical(target), target, args)), name
