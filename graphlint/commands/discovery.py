"""The model files and the `[[model]]` tables that a command's paths stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import GraphlintError
from .config import FILE_NAMES, find_file, matches, recipes_in, settings_for
from .config_keys import KEYS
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


def recipes_for(
    paths: Sequence[Path], config: Path | None, is_for_all: bool = False
) -> list[Recipe]:
    """A folder stands for the models that lie or are configured in it, and a file for those built from it.

    `is_for_all` adds every model of the current folder's configuration, and of those below.
    """
    found: dict[str, Recipe] = {}
    for path, takes_all in [*[(Path(), True)] * is_for_all, *((path, False) for path in paths)]:
        for file in [config] if config else _configurations(path):
            for recipe in recipes_in(file):
                sources = [source for _, source in recipe.files]
                own = [file, *sources] if path.is_dir() else sources
                if takes_all or any(_lies_in(place, path) for place in own):
                    found.setdefault(os.path.realpath(recipe.output), recipe)
    return list(found.values())


def with_target(recipes: Sequence[Recipe], target: str | None) -> list[Recipe]:
    """Of a model's tables for several targets, `--target` picks its own, and overrides no other's."""
    if not target:
        return list(recipes)
    targets: dict[Any, dict[Path, str | None]] = {}
    for recipe in recipes:
        own = settings_for(recipe.model, {}, recipe=recipe).target
        targets.setdefault(recipe.files, {})[recipe.output] = own
    wanted, left_out = KEYS["target"](target), set[Path]()
    for files, by_output in targets.items():
        if len(set(by_output.values())) > 1:
            if wanted not in by_output.values():
                raise GraphlintError(f"{files[0][1]}: it is configured for several targets, and {wanted} is none of them")  # fmt: skip
            left_out |= {output for output, own in by_output.items() if own != wanted}
    return [recipe for recipe in recipes if recipe.output not in left_out]


def _configurations(path: Path) -> Iterable[Path]:
    files = [nearest := find_file(path)]
    if path.is_dir():
        outer = settings_for(path, {}, nearest)
        inner = (file for file in files_under(path) if file.name in FILE_NAMES)
        files += [find_file(file) for file in inner if not matches(file, outer.exclude, outer.root)]
    return dict.fromkeys(filter(None, files))


def _lies_in(path: Path, place: Path) -> bool:
    return any(Path(resolve(path)).is_relative_to(resolve(place)) for resolve in (os.path.abspath, os.path.realpath))  # fmt: skip
