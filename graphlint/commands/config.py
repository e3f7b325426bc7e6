"""Settings from `graphlint.toml` or `[tool.graphlint]`, and from the arguments that override them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..errors import GraphlintError, nearest
from ..settings import Settings
from ..text_files import read_text
from . import recipes
from .config_keys import BUILD_SWITCHES, KEYS, PATHS, SWITCHES, expect
from .recipes import Recipe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

VERSION = 1
FILE_NAMES = "graphlint.toml", "pyproject.toml"


def settings_for(
    start: Path, options: Mapping[str, Any], file: Path | None = None, recipe: Recipe | None = None
) -> Settings:
    """The settings for a model or script at `start`, or to build a recipe. Options that are not None come first."""
    file = (recipe and recipe.config) or file or find_file(start)
    settings = Settings()
    if file:
        with _naming(file):
            settings = _from_table(_table_in(file) or {}, start, file, recipe)
    given = {key.replace("_", "-"): value for key, value in options.items() if value is not None}
    chosen = _applied(settings, given, Path(), KEYS | SWITCHES)
    # As in ruff, `--ignore` adds to the file's list, and `--select` starts afresh.
    kept = settings.ignore if "select" not in given and "ignore" in given else ()
    stale = "select" in given and "ignore" not in given
    files = (*filter(None, [file]), *chosen.files)
    return replace(chosen, ignore=() if stale else (*kept, *chosen.ignore), files=files)


def recipes_in(file: Path) -> list[Recipe]:
    with _naming(file):
        table = _table_in(file) or {}
        _from_table(table, file, file, None)
        return recipes.from_tables(table.get("model", []), file)


@contextmanager
def _naming(place: object) -> Iterator[None]:
    try:
        yield
    except GraphlintError as error:
        raise GraphlintError(f"{place}: {error}") from error


def find_file(start: Path) -> Path | None:
    start = Path(os.path.abspath(start))
    for folder in (start, *start.parents):
        if (folder / "graphlint.toml").is_file():
            return folder / "graphlint.toml"
        shared = folder / "pyproject.toml"
        with _naming(shared):
            if (
                shared.is_file()
                and "graphlint" in read_text(shared)
                and _table_in(shared) is not None
            ):
                return shared
    return None


def _table_in(file: Path) -> dict[str, Any] | None:
    try:
        document = tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GraphlintError(f"not valid TOML: {error}") from error
    tools = document.get("tool")
    table = tools.get("graphlint") if isinstance(tools, dict) else None
    if table is None:
        return None if file.name == "pyproject.toml" else document
    if file.name != "pyproject.toml" and len(document) > 1:
        raise GraphlintError("it has settings both inside and outside [tool.graphlint]")
    return expect(table, dict, "a table")


def _from_table(table: dict[str, Any], model: Path, file: Path, recipe: Recipe | None) -> Settings:
    table, root = dict(table), Path(os.path.abspath(file.parent))
    version = table.pop("version", VERSION)
    if version != VERSION or isinstance(version, bool):
        raise GraphlintError(
            f"version {version!r} is not one that this graphlint reads ({VERSION})"
        )
    per_file = expect(table.pop("per-file", {}), dict, "per-file to be a table of patterns")
    models = recipes.from_tables(table.pop("model", []), file)
    settings = _applied(Settings(root=root), table, root, KEYS)
    for pattern, overrides in per_file.items():
        # Every entry is checked, so that a mistake shows whichever model is at hand.
        changed = _applied(
            settings, expect(overrides, dict, f"a table under '{pattern}'"), root, KEYS
        )
        settings = _on_top(settings, changed) if matches(model, [pattern], root) else settings
    for number, own in enumerate(models, 1):
        with _naming(f"[[model]] number {number}"):
            _applied(settings, own.table, root, KEYS | BUILD_SWITCHES)
    if recipe and recipe.config:
        built = _on_top(settings, _applied(settings, recipe.table, root, KEYS | BUILD_SWITCHES))
        return replace(built, fix=recipe.table.get("fix", recipe.table.get("unsafe-fixes", False)))
    # Commands that do not build the model still take its target and its rules.
    for own in (own for own in models if own.has_source(model)):
        plain = {
            key: value for key, value in own.table.items() if key in KEYS.keys() - {"unsafe-fixes"}
        }
        return _on_top(settings, _applied(settings, plain, root, KEYS))
    return settings


def _on_top(settings: Settings, changed: Settings) -> Settings:
    return replace(
        changed,
        ignore=tuple(dict.fromkeys(settings.ignore + changed.ignore)),
        severity={**settings.severity, **changed.severity},
        suppress=tuple(dict.fromkeys(settings.suppress + changed.suppress)),
    )


def matches(path: Path, patterns: Sequence[str], root: Path | None) -> bool:
    """A pattern matches a file's name, its path from the root, or one of its folders."""
    path = Path(os.path.abspath(path))
    relative = path.relative_to(root) if root and path.is_relative_to(root) else Path(path.name)
    names = [*relative.parts, *(part.as_posix() for part in (relative, *relative.parents))]
    cleaned = [pattern.replace("\\", "/").removeprefix("./").rstrip("/") for pattern in patterns]
    cleaned += [pattern.replace("**/", "") for pattern in cleaned]
    return any(fnmatchcase(name, pattern) for pattern in cleaned for name in names if name != ".")


def _applied(
    settings: Settings, table: Mapping[str, Any], root: Path, keys: Mapping[str, Any]
) -> Settings:
    named = (root / v for k, v in table.items() if k in PATHS and isinstance(v, str | Path))
    changes: dict[str, Any] = {"files": (*settings.files, *named)}
    for key, value in table.items():
        if key not in keys and key in (*recipes.KEYS, *BUILD_SWITCHES):
            raise GraphlintError(f"'{key}' belongs in a [[model]] table, beside the model's `path`")
        if key not in keys:
            known = [*keys, *recipes.KEYS, "per-file", "model"]
            raise GraphlintError(f"unknown setting '{key}'{nearest(key, known)}")
        with _naming(key):
            changes[key.replace("-", "_")] = (
                keys[key](value, root) if key in PATHS else keys[key](value)
            )
    return replace(settings, **changes)
