"""What a command may not write over."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..errors import GraphlintError
from ..formats import c_array
from ..settings import Settings


def require_free(
    output: Path, read: Iterable[Path | None], settings: Settings | None = None
) -> None:
    """`read` are the files and folders that the command reads, beside those of its settings."""
    if not output.resolve().parent.is_dir():
        raise GraphlintError(f"{output}: the output must be in a folder that exists")
    if not output.is_file():
        return
    for path in filter(None, (*read, *(settings.files if settings else ()))):
        if any(file.exists() and output.samefile(file) for file in _files_of(path)):
            raise GraphlintError(
                f"{output}: this command reads that file, so the output must be another file"
            )
    if output.suffix.lower() in c_array.SUFFIXES and not c_array.may_replace(output):
        raise GraphlintError(
            f"{output}: this source was not written by graphlint, and is left as it is; "
            "delete it, or name another output"
        )


def require_own_script(path: Path) -> None:
    """`reduce` names its script after its output, which may be the name of one of the user's."""
    if path.is_file() and not path.read_bytes().startswith(b"# This program shows "):
        raise GraphlintError(f"{path}: this script would be overwritten; name another output")


def _files_of(path: Path) -> Iterable[Path]:
    if not path.is_dir():
        return [path]
    from .samples import files_in

    return files_in([path])
