"""Every format, read by its content, and bad files refused by name."""

import json
import os
import pickle
import subprocess
import sys
import zipfile

import damage
import pytest
import seeds
import torch
from lowering import U85, export, lower, named, quantized, saved

import graphlint
from graphlint.formats import limits, reading


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return seeds.write(tmp_path_factory.mktemp("seeds"))


@pytest.mark.every_release
def test_each_format_is_read_whatever_its_suffix(files):
    stages = {
        kind: {m.stage for m in reading.read(files[kind]).mirrors}
        for kind in ("pt2", "exir", "tosa", "pte")
    }
    assert stages == {
        "pt2": {"export"},
        "exir": {"edge", "delegate"},
        "tosa": {"tosa"},
        "pte": {"runtime"},
    }
    for kind in stages:
        assert not graphlint.check(files[kind]).errors
    for kind in ("exir", "pte"):
        assert "sort" in {
            finding.operator for finding in named(graphlint.check(files[kind]), "cpu-fallback")
        }


def agrees_with_executorch(path):
    from executorch.exir._serialize._program import deserialize_pte_binary

    program = deserialize_pte_binary(path.read_bytes())
    plans = getattr(program, "program", program).execution_plan
    mirrors = reading.read(path).mirrors
    assert [mirror.name for mirror in mirrors] == [plan.name for plan in plans]
    for mirror, plan in zip(mirrors, plans):
        assert mirror.plan.kernels == [
            f"{op.name}.{op.overload}".rstrip(".") for op in plan.operators
        ]
        assert mirror.plan.arena == sum(plan.non_const_buffer_sizes[1:])
        assert [delegate.backend for delegate in mirror.plan.delegates] == [
            d.id for d in plan.delegates
        ]
        ours = [*mirror.user_inputs, *(node for _, _, node in mirror.slots)]
        theirs = [plan.values[index].val for index in (*plan.inputs, *plan.outputs)]
        assert [list(n.shape) for n in ours if n.shape is not None] == [
            v.sizes for v in theirs if hasattr(v, "sizes")
        ]


@pytest.mark.every_release
def test_a_pte_reads_as_executorch_reads_it(files):
    agrees_with_executorch(files["pte"])


def test_public_pte_files_read_as_executorch_reads_them(samples):
    for name in ("cortexm_kws", "ethosu55_two_inputs", "dynamic_slice", "xnnpack_conv_named_data"):
        agrees_with_executorch(samples / f"{name}.pte")


REFUSED = {
    "add_0.80.tosa": "TOSA 0.80", "add_1.0draft.tosa": "1.0.0 draft", "variable_no_version.tosa": "no version",
    "external_weights_linear.ptd": ".ptd", "etrecord_2023.bin": "schema 1", "SOURCES.tsv": "not a",
}  # fmt: skip


def test_plain_check_of_a_pt2_imports_no_large_library(tmp_path):
    model = saved(quantized(lambda m, x: x.sigmoid().t(), (2, 4)), tmp_path / "model.pt2")
    command = [sys.executable, "-X", "importtime", "-m", "graphlint", "check", model]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1].partition(".")[0] for line in log.splitlines()}
    assert "graphlint" in imported
    assert not imported & {"torch", "numpy", "networkx", "flatbuffers"}


def test_every_sample_is_checked_or_refused_by_name_without_torch(samples):
    base = os.environ.get("GRAPHLINT_BASE_ENV") or pytest.skip(
        "scripts/test builds the environment without torch"
    )
    command = [
        f"{base}/bin/graphlint",
        "check",
        "--output-format",
        "json",
        *sorted(samples.iterdir()),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    report, refusals = json.loads(result.stdout), result.stderr.splitlines()
    assert result.returncode == 2
    assert len(refusals) == len(REFUSED) == len(list(samples.iterdir())) - len(report["files"])
    assert all(
        any(name in line and cause in line for line in refusals) for name, cause in REFUSED.items()
    )
    told = {(f["rule"], f["severity"]) for f in report["findings"]}
    assert ("target-mismatch", "warning") in told
    assert all(severity == "warning" and rule != "rule-crash" for rule, severity in told)


def test_an_etrecord_and_an_archive_of_several_models(tmp_path):
    from executorch.exir import to_edge_transform_and_lower
    from torch.export.pt2_archive._package import package_pt2

    program = export(lambda m, x: x.t().t().sin(), (2, 3))
    to_edge_transform_and_lower(
        program, generate_etrecord=True
    ).to_executorch().get_etrecord().save(tmp_path / "r.bin")
    assert named(graphlint.check(tmp_path / "r.bin"), "redundant-transpose")
    package_pt2(
        str(tmp_path / "two.pt2"),
        exported_programs={"a": export(lambda m, x: x + 1, (2,)), "b": program},
    )
    assert [finding.method for finding in graphlint.check(tmp_path / "two.pt2").findings] == ["b"]


def test_the_flat_layout_of_older_torch(files, tmp_path):
    with zipfile.ZipFile(tmp_path / "flat.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", files["json"].read_bytes())
        archive.writestr("version", "8.2")
    assert named(graphlint.check(tmp_path / "flat.pt2"), "redundant-transpose")


def test_budgets_kernels_and_target(files):
    def errors(**options):
        return [finding.rule for finding in graphlint.check(files["pte"], **options).errors]

    kernels = reading.read(files["pte"]).mirrors[0].plan.kernels
    assert (
        errors(
            arena_budget="1MiB",
            scratch_budget="1 MB",
            flash_budget=10**6,
            kernels=kernels,
            target=U85,
        )
        == []
    )
    assert errors(arena_budget=1, scratch_budget=1, flash_budget=1) == ["memory-budget"] * 3
    assert errors(kernels=kernels[1:]) == ["missing-kernel"]
    assert errors(target="Ethos-U55-128") == ["target-mismatch"]


def test_inspect_gives_the_scales_that_the_firmware_needs(cli):
    program = quantized(lambda m, x: x.sigmoid(), (1, 4))
    scale = program.graph.output_node().args[0][0].args[1]
    with open("m.pte", "wb") as file:
        file.write(lower(program).to_executorch().buffer)
    (method,) = json.loads(cli("inspect", "m.pte", "--output-format", "json").stdout)["methods"]
    assert method["outputs"][0]["scale"] == pytest.approx(scale)
    assert method["delegates"][0]["target"] == U85
    assert "quantized_decomposed::quantize_per_tensor.out" in cli("inspect", "m.pte").stdout


def zipped(path, members, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def flip_a_bit_of(values, path, good):
    data, stored = good.read_bytes(), values.numpy().tobytes()
    assert data.count(stored) == 1
    path.write_bytes(data.replace(stored, bytes([stored[0] ^ 1]) + stored[1:]))


BAD = {
    "torch cannot read": lambda path, good: zipped(
        path, {"m/models/m.json": "{}"}, compression=zipfile.ZIP_LZMA
    ),
    "no such file": lambda path, good: None,
    "empty": lambda path, good: path.write_bytes(b""),
    "cut off": lambda path, good: path.write_bytes(good.read_bytes()[:900]),
    "not a .pt2": lambda path, good: path.write_text("hello"),
    "git lfs pull": lambda path, good: path.write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0"
    ),
    "torch.save": lambda path, good: torch.save({}, path),
    "failed save": lambda path, good: zipped(path, {"m/archive_format": "pt2"}),
    "AOTInductor": lambda path, good: zipped(
        path, {"m/archive_format": "pt2", "m/data/aotinductor/m/a.so": ""}
    ),
    "nested beyond": lambda path, good: path.write_bytes(damage.archived("[" * 100_000)),
    "compression ratio": lambda path, good: zipped(
        path, {"m/models/m.json": " " * 2**25}, compression=8
    ),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_and_the_others_are_still_checked(cause, files, cli, tmp_path):
    BAD[cause](tmp_path / "bad.pt2", files["pt2"])
    result = cli("check", "bad.pt2", files["pt2"])
    assert result.exit_code == 2
    (line,) = result.stderr.splitlines()
    assert "bad.pt2" in line
    assert cause in line
    assert "redundant-transpose" in result.stdout


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        ("state", ["check"]),
        ("state", ["diff", "model.pt2"]),
        ("scale", ["check", "--fix"]),
        ("scale", ["lower", "--target", U85]),
    ],
)
def test_damaged_weights_are_refused_by_name_when_they_are_read(damaged, words, cli, tmp_path):
    def function(m, x):
        m.state.add_(x.t().t() * m.scale)
        return m.state + 1

    parts = {"state": torch.randn(4, 4), "scale": torch.randn(4, 4)}
    good = saved(export(function, (4, 4), **parts))
    flip_a_bit_of(parts[damaged], tmp_path / "bad.pt2", good)
    before = (tmp_path / "bad.pt2").read_bytes()
    result = cli(*words, "bad.pt2")
    assert result.exit_code == 2
    assert result.stderr.count("bad.pt2: the file is damaged") == 1
    assert (tmp_path / "bad.pt2").read_bytes() == before


def test_too_many_nodes_are_refused(files, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    for kind in ("pt2", "tosa"):
        with pytest.raises(graphlint.GraphlintError, match="limit of 3"):
            reading.read(files[kind])


@pytest.mark.parametrize("kind", ["pt2", "json", "pte", "tosa", "exir"])
def test_damaged_files_give_a_finding_or_a_refusal(kind, files, tmp_path):
    data = files[kind].read_bytes()
    for seed in range(250):
        broken = (
            damage.archived(damage.in_json(data, seed))
            if kind == "json"
            else damage.in_bytes(data, seed)
        )
        (tmp_path / "broken").write_bytes(broken)
        damage.check_or_refuse(tmp_path / "broken")


def test_nothing_in_a_file_is_run(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model = torch.nn.Linear(2, 2)
    program = torch.export.export(
        model, (torch.ones(3, 2),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    with zipfile.ZipFile(saved(program)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    code = f"__import__('os').mkdir('{tmp_path}/ran') or Symbol(".encode()
    zipped(
        "evaluated.pt2", {name: data.replace(b"Symbol(", code) for name, data in members.items()}
    )
    zipped(
        "pickled.pt2",
        {n: pickle.dumps(Trap()) if n.endswith(".pt") else d for n, d in members.items()},
    )
    assert cli("check", "evaluated.pt2", "pickled.pt2").exit_code == 0
    for name in ("evaluated.pt2", "pickled.pt2"):
        assert cli("lower", name, "--target", U85).exit_code == 2
    assert not (tmp_path / "ran").exists()
