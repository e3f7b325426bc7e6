"""The model files and the `[[model]]` tables that a command's paths stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .config import FILE_NAMES, find_file, matches, recipes_in, settings_for
from .recipes import Recipe

_NEVER_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def files_under(folder: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    found = []
    for parent, folders, files in os.walk(folder, onerror=on_error):
        folders[:] = [
            name for name in folders if not name.startswith(".") and name not in _NEVER_SEARCHED
        ]
        found += [Path(parent, name) for name in files]
    return sorted(found)


def recipes_for(paths: Sequence[Path], config: Path | None) -> list[Recipe]:
    """A folder stands for the models that lie or are configured in it, and a file for those built from it."""
    found: dict[str, Recipe] = {}
    for path in paths:
        for file in [config] if config else _configurations(path):
            for recipe in recipes_in(file):
                sources = [source for _, source in recipe.files]
                own = [file, *sources] if path.is_dir() else sources
                if any(_lies_in(place, path) for place in own):
                    found.setdefault(os.path.realpath(recipe.output), recipe)
    return list(found.values())


def _configurations(path: Path) -> Iterable[Path]:
    files = [nearest := find_file(path)]
    if path.is_dir():
        outer = settings_for(path, {}, nearest)
        inner = (file for file in files_under(path) if file.name in FILE_NAMES)
        files += [find_file(file) for file in inner if not matches(file, outer.exclude, outer.root)]
    return dict.fromkeys(filter(None, files))


def _lies_in(path: Path, place: Path) -> bool:
    return any(Path(resolve(path)).is_relative_to(resolve(place)) for resolve in (os.path.abspath, os.path.realpath))  # fmt: skip
