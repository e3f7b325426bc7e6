"""A `target` in a folder's configuration makes `check` load models, and they may be anyone's."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from lowering import U85, Model, quantized, saved

from graphlint.formats.vetting import refuse_unsafe_to_load

CODE = "open('ran','w')"


def first_call(program):
    return program["graph_module"]["graph"]["nodes"][0]


def signature(program):
    return program["graph_module"]["module_call_graph"][0]["signature"]


IMPORTING = {"default_factory_module": "neighbour", "default_factory_name": "x", "dict_context": []}
TAMPERINGS = {
    "a guard": lambda p: p.update(guards_code=[CODE]),
    "a function": lambda p: first_call(p).update(target="torch.os.system"),
    "a library": lambda p: first_call(p).update(target="torch.ops.load_library.__call__.__call__"),
    "a file": lambda p: first_call(p).update(target="torch.ops.aten.from_file.default"),
    "a keyword": lambda p: first_call(p)["inputs"][0].update(name=f"a={CODE},b"),
    "an argument": lambda p: signature(p).update(forward_arg_names=[f"x={CODE}"]),
    "a module": lambda p: signature(p).update(
        out_spec=json.dumps(
            [1, {"type": "collections.defaultdict", "context": IMPORTING, "children_spec": []}]
        )
    ),
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_configured_target_runs_no_code_from_a_model(tampering, cli):
    Path("graphlint.toml").write_text(f'target = "{U85}"')
    with (
        zipfile.ZipFile(saved(quantized(lambda m, x: x + x, (2, 4)), "good.pt2")) as good,
        zipfile.ZipFile("bad.pt2", "w") as bad,
    ):
        for name in good.namelist():
            data = good.read(name)
            if name.endswith("models/model.json"):
                TAMPERINGS[tampering](program := json.loads(data))
                data = json.dumps(program)
            bad.writestr(name, data)
    result = cli("check", "bad.pt2")
    assert result.exit_code == 2 and "bad.pt2: loading it would evaluate" in result.stderr
    assert not Path("ran").exists()


def test_ordinary_models_are_still_lowered(cli):
    Path("graphlint.toml").write_text(f'target = "{U85}"')
    assert cli("check", saved(quantized(lambda m, x: x + x, (2, 4)))).stdout.endswith(
        "all inputs\n"
    )


def test_sizes_branches_and_structures_are_no_code(tmp_path):
    def function(m, x, extra):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * (x.shape[0] // 2 + 1)
        with torch.no_grad():
            return {"out.put": torch.einsum("ij->ji", y), "mask": (x > 0) & (extra["a b"] > 0)}

    inputs, size = (torch.ones(4, 3), {"a b": torch.ones(3)}), torch.export.Dim.DYNAMIC
    shapes = {"inputs": ({0: size}, {"a b": None})}
    program = torch.export.export(Model(function), inputs, dynamic_shapes=shapes)
    assert refuse_unsafe_to_load(saved(program, tmp_path / "model.pt2")) is None
