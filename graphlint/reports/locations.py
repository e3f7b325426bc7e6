"""From the exporting machine's paths to the repository's."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..findings import Finding
from ..ir.source import Source

_LARGEST_SOURCE = 4 * 2**20


@dataclass(frozen=True)
class Location:
    """`path` is relative to the repository's root."""

    path: str
    line: int | None


def repository_root() -> Path:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def locate(finding: Finding) -> Location:
    """The model's Python line in this repository, or else the model file."""
    root = repository_root()
    found = in_repository(finding.source, root) if finding.source else None
    return found or Location(Path(os.path.relpath(finding.path or ".", root)).as_posix(), None)


def public_file(source: Source) -> str:
    """For a file that is not found here: its name, and no folder of the exporting machine."""
    file = (source.file or "").replace("\\", "/")
    _, in_package, rest = file.rpartition("-packages/")
    return rest if in_package else file.rpartition("/")[2]


@lru_cache(maxsize=4096)
def in_repository(source: Source, root: Path) -> Location | None:
    """The longest end of the path that names a file here with that line of code in it."""
    parts = [part for part in re.split(r"[/\\]", source.file or "") if part not in ("", ".", "..")][
        -32:
    ]
    for start in range(len(parts)):
        tail = parts[start:]
        for base in dict.fromkeys((root, root / "src", Path.cwd())):
            file = base.joinpath(*tail)
            if "site-packages" in tail or not file.is_relative_to(root):
                continue
            if line := _line_of(source, _lines(file)):
                return Location(file.relative_to(root).as_posix(), line)
    return None


def _lines(file: Path) -> list[str]:
    try:
        readable = file.is_file() and file.stat().st_size < _LARGEST_SOURCE
        return file.read_text(errors="replace").split("\n") if readable else []
    except (OSError, ValueError):
        return []


def _line_of(source: Source, lines: list[str]) -> int | None:
    """The code may have moved since the export."""
    wanted = source.line or 1
    places = [
        number
        for number, text in enumerate(lines, 1)
        if source.code and text.strip() == source.code
    ]
    if places:
        return min(places, key=lambda number: abs(number - wanted))
    return wanted if not source.code and wanted <= len(lines) else None
