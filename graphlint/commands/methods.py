"""The methods of one program, from one file or from `NAME=FILE` for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import extra
from ..errors import GraphlintError
from . import tasks
from .recipes import Named


def load(files: Sequence[Named], progress: tasks.Progress) -> dict[str, Any]:
    """Of several files, one with no name gives its method the name of the file."""
    programs: dict[str, Any] = {}
    for name, path in files:
        held = tasks.load(path, progress, extra.ETHOS_U)
        if len(held) == 1 and (name or len(files) > 1):
            held = dict.fromkeys([name or path.stem], *held.values())
        if twice := programs.keys() & held.keys():
            raise GraphlintError(f"{path}: there is a method {twice.pop()} already; use NAME=FILE")
        programs |= held
    return programs
