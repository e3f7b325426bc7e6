"""Readers from files to mirrors. They import no torch, and unpickle and evaluate nothing."""

from __future__ import annotations

import mmap
import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import GraphlintError
from ..ir.mirror import Mirror
from .refusal import naming


@dataclass(frozen=True)
class Artifact:
    """A file's graphs. `kind` is `pt2`, `exir`, `etrecord`, `pte` or `tosa`."""

    kind: str
    mirrors: list[Mirror]


def read(path: str | os.PathLike[str]) -> Artifact:
    """Read a file by its content. Errors name the file and the cause."""
    with naming(path):
        return _read(Path(path))


def _read(path: Path) -> Artifact:
    if path.exists() and not path.is_file():
        raise GraphlintError("not a regular file")
    with path.open("rb") as file:
        head = file.read(64)
        if not head:
            raise GraphlintError("the file is empty")
        if head[4:8] == b"ET12":
            from .pte import read_pte

            return Artifact("pte", read_pte(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
        if head[4:8] == b"TOSA":
            from .tosa import read_tosa

            return Artifact("tosa", [read_tosa(head + file.read())])
    if head.startswith(b"PK"):
        from .archive import read_archive

        return Artifact(*read_archive(path))
    raise GraphlintError(_name_foreign(head))


def _name_foreign(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the model; run `git lfs pull`"
    if head[4:8] == b"FT01":
        return "a .ptd file of external weights, which holds no program; check its .pte"
    if head[4:6] == b"ET" and head[6:8].isdigit():
        return f"a .pte of format {head[4:8].decode()}; only ET12 is read"
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model, which graphlint does not read"
    if head[0] == 0x80:
        return "a pickle, which holds no graph; save the model with torch.export.save"
    return "not a .pt2, .pte, .tosa or ETRecord file"
