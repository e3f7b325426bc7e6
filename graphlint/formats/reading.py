"""Readers from files to mirrors. They import no torch, and unpickle and evaluate nothing."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import GraphlintError
from ..ir.mirror import Mirror
from . import c_array
from .flat import Buffer
from .pte_file import mapped
from .refusal import naming

_SUFFIXES = (".pt2", ".pte", ".bpte", "_vela.tflite", ".tosa", ".etrecord", "etrecord.bin")


@dataclass(frozen=True)
class Artifact:
    """A file's graphs. `kind` is `pt2`, `exir`, `etrecord`, `pte`, `tflite` or `tosa`."""

    kind: str
    mirrors: list[Mirror]
    #: For a compiled file: its bytes with those of its `.ptd` files, and the cycles that it records.
    size: int = 0
    cycles: int | None = None


def read(path: str | os.PathLike[str]) -> Artifact:
    """Read a file by its content. Errors name the file and the cause."""
    with naming(path):
        return _read(Path(path))


def compiled_programs(path: Path) -> dict[str, Any]:
    """A `.pte`, `.bpte` or `.tflite` from a file of its own, or all those of a C source by name."""
    head = _head(path)
    if head[4:8] in c_array.IDENTIFIERS:
        return {"": mapped(path)}
    is_binary = head[4:8] == b"TOSA" or head.startswith(b"PK")
    is_source = path.suffix.lower() in c_array.SUFFIXES
    holds_program = not is_binary and c_array.holds_program(path, anywhere=is_source)
    return c_array.read_arrays(path) if holds_program else {}


def compiled_bytes(path: Path) -> Any:
    """The file's one compiled program, or None for other files."""
    if len(programs := compiled_programs(path)) > 1:
        raise GraphlintError(
            f"holds {len(programs)} models ({', '.join(programs)}); give a file with one"
        )
    return next(iter(programs.values()), None)


def unbundled(data: Any) -> Any:
    if bytes(data[4:8]) != b"BP08":
        return data
    from .bundle import cases_in

    # The test cases are read too, since a cut may have hit only them.
    list(cases_in(data))
    return Buffer(data).root.raw(2)


def is_model(path: Path, is_named: bool) -> bool:
    """Whether a source, or a file that was found in a folder, is one to check."""
    name = path.name.lower()
    if name.endswith(c_array.SUFFIXES):
        with naming(path):
            return path.is_file() and c_array.holds_program(path, anywhere=is_named)
    return name.endswith(_SUFFIXES)


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise GraphlintError("not a regular file")
    with path.open("rb") as file:
        if not (head := file.read(64)):
            raise GraphlintError("the file is empty")
    return head


def compiled(data: Any, folder: Path | None) -> Artifact:
    from .pte import read_pte
    from .tflite import IDENTIFIER, read_tflite

    if bytes(data[4:8]) == IDENTIFIER:
        return Artifact("tflite", [read_tflite(data)], len(data))
    methods = read_pte(unbundled(data), folder)
    if plan := next((method.plan for method in methods), None):
        return Artifact("pte", methods, plan.stored, plan.cycles)
    return Artifact("pte", methods, len(data))


def _read(path: Path) -> Artifact:
    programs, models = compiled_programs(path), {}
    for name, data in programs.items():
        with naming(f"the array {name}") if len(programs) > 1 else nullcontext():
            models[name] = compiled(data, path.parent)
    if len(models) > 1:
        methods = [_named_after(name, m) for name, model in models.items() for m in model.mirrors]
        size = sum(model.size for model in models.values())
        return Artifact(next(iter(models.values())).kind, methods, size)
    if models:
        return models.popitem()[1]
    head = _head(path)
    if head[4:8] == b"TOSA":
        from .tosa import read_tosa

        return Artifact("tosa", [read_tosa(path.read_bytes())])
    if head.startswith(b"PK"):
        from .archive import read_archive

        return Artifact(*read_archive(path))
    raise GraphlintError(_name_foreign(head))


def _named_after(array: str, method: Mirror) -> Mirror:
    return replace(method, name=array if method.name == "forward" else f"{array}_{method.name}")


def _name_foreign(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the model; run `git lfs pull`"
    if head[4:8] == b"FT01":
        return "a .ptd file of external weights, which holds no program; check its .pte"
    if head[4:6] == b"ET" and head[6:8].isdigit():
        return f"a .pte of format {head[4:8].decode()}; only ET12 is read"
    if head[0] == 0x80:
        return "a pickle, which holds no graph; save the model with torch.export.save"
    return "not a .pt2, .pte, .tosa, .tflite or ETRecord file, nor C source with a model in it"
