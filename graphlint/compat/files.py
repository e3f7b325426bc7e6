"""Loading and saving `.pt2` files with torch."""

from __future__ import annotations

import io
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram

from ..errors import GraphlintError, first_line
from ..formats.vetting import refuse_unsafe_to_load
from .patching import intercepted, locate

_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
_FLAT_EXTRAS = "extra_files/"


def register_operators() -> None:
    """Quantized programs name operators that exist only once these modules are imported."""
    import torch.ao.quantization.fx._decomposed  # noqa: F401


@contextmanager
def _careful_loading() -> Iterator[None]:
    """Pickles may hold tensors only. torch's verifier is held back, since its faults can be fixed."""
    previous = os.environ.get(_WEIGHTS_ONLY)
    os.environ[_WEIGHTS_ONLY] = "1"
    validate = locate("torch.export.exported_program:ExportedProgram._validate")
    assert validate
    try:
        with intercepted(validate, lambda *_: None):
            yield
    finally:
        os.environ.pop(_WEIGHTS_ONLY)
        os.environ.update({} if previous is None else {_WEIGHTS_ONLY: previous})


def load(path: Path) -> dict[str, ExportedProgram]:
    """Every program in a file, under its method name."""
    refuse_unsafe_to_load(path)
    register_operators()
    try:
        with _careful_loading(), path.open("rb") as file:
            if not _archive_root(path):
                return {"forward": torch.export.load(file)}
            from torch.export.pt2_archive._package import load_pt2

            programs = load_pt2(file).exported_programs
    except Exception as error:
        raise GraphlintError(f"{path}: torch cannot load it ({first_line(error)})") from error
    return {"forward" if name == "model" else name: program for name, program in programs.items()}


def _archive_root(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        markers = [name for name in archive.namelist() if name.endswith("/archive_format")]
    return markers[0].partition("/")[0] if markers else None


def saved(program: ExportedProgram) -> bytes:
    torch.export.save(program, stored := io.BytesIO())
    return stored.getvalue()


def save_changed(original: Path, changed: Mapping[str, ExportedProgram], out: IO[bytes]) -> None:
    """Write the original file with new graphs. Weights and extra files are copied byte for byte."""
    root = _archive_root(original)
    if not changed:
        out.write(original.read_bytes())
        return
    with zipfile.ZipFile(original) as source:
        if root is None:
            names = [name for name in source.namelist() if name.startswith(_FLAT_EXTRAS)]
            extras = {name.removeprefix(_FLAT_EXTRAS): source.read(name).decode() for name in names}
            torch.export.save(changed["forward"], out, extra_files=extras)
            return
        members: dict[str, bytes] = {}
        for method, program in changed.items():
            members |= _graph_members(program, root, "model" if method == "forward" else method)
        with zipfile.ZipFile(out, "w") as copy:
            for info in source.infolist():
                entry = zipfile.ZipInfo(info.filename, info.date_time)
                entry.compress_type, entry.file_size = info.compress_type, info.file_size
                new = members.get(info.filename)
                with copy.open(entry, "w") as written:
                    shutil.copyfileobj(
                        source.open(info) if new is None else io.BytesIO(new), written
                    )


def _graph_members(program: Any, root: str, model: str) -> dict[str, bytes]:
    from torch._export.serde.serialize import serialize

    artifact = serialize(program)
    members = {f"{root}/models/{model}.json": artifact.exported_program}
    if artifact.example_inputs:
        members[f"{root}/data/sample_inputs/{model}.pt"] = artifact.example_inputs
    return members
