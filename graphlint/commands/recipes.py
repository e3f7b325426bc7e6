"""All that `lower` takes for one file, from its arguments or from a `[[model]]` of the configuration."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import GraphlintError, nearest
from ..formats import c_array
from .config_keys import as_path, expect
from .outputs import require_suffix

#: The keys of a `[[model]]` that are no settings.
KEYS = "path", "methods", "calibrate", "inputs", "labels", "metric", "output"
Named = tuple[str | None, Path]


@dataclass(frozen=True)
class Recipe:
    """Data for one method is written `METHOD=PATH`, as on the command line."""

    files: tuple[Named, ...]
    output: Path
    calibrate: tuple[Path, ...] = ()
    inputs: tuple[Path, ...] = ()
    labels: Path | None = None
    metric: str | None = None
    #: For a `[[model]]`: its configuration file, and its own settings.
    config: Path | None = field(default=None, repr=False)
    table: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def model(self) -> Path:
        return self.files[0][1]

    @property
    def reads(self) -> list[Path]:
        data = (named(path)[1] for path in (*self.calibrate, *self.inputs))
        return [*(path for _, path in self.files), *data, *filter(None, [self.labels])]

    def with_data(self, **data: Any) -> Recipe:
        """What was not given stays as it is."""
        return replace(self, **{key: value for key, value in data.items() if value})

    def with_file(self, new: Path, instead_of: Path) -> Recipe:
        files = ((name, new if is_same(own, instead_of) else own) for name, own in self.files)
        return replace(self, files=tuple(files))

    def has_source(self, path: Path) -> bool:
        return any(is_same(path, own) for _, own in self.files)


def named(path: Path, names: Collection[str] | None = None) -> Named:
    """A file that really has such a name is that file."""
    name, equals, rest = str(path).partition("=")
    is_named = equals and not path.exists() and (name in names if names else name.isidentifier())
    if names and equals and name.isidentifier() and not (is_named or path.exists()):
        raise GraphlintError(f"{path}: the model has no method {name}{nearest(name, names)}")
    return (name, Path(rest)) if is_named else (None, path)


def is_same(first: Path, second: Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def require_output_format(output: Path) -> None:
    own = ".pte", ".bpte", ".bin", *c_array.SUFFIXES
    require_suffix(output, own, "`lower` writes a .pte, a .bpte or C source")


def from_tables(tables: Any, config: Path) -> list[Recipe]:
    recipes: list[Recipe] = []
    for number, table in enumerate(expect(tables, list, "a list of tables: [[model]]"), 1):
        try:
            recipe = _from_table(expect(table, dict, "a table"), config)
            if any(is_same(recipe.output, earlier.output) for earlier in recipes):
                raise GraphlintError(f"an earlier one writes {recipe.output} too; give each its own `output`")  # fmt: skip
        except GraphlintError as error:
            raise GraphlintError(f"[[model]] number {number}: {error}") from error
        recipes.append(recipe)
    return recipes


def _from_table(table: Mapping[str, Any], config: Path) -> Recipe:
    def path(value: Any) -> Path:
        """From the current folder, so that reports name no folder of this machine."""
        return Path(os.path.relpath(as_path(value, config.parent)))

    def data(value: Any) -> tuple[Path, ...]:
        pairs = _by_method(value, config.parent)
        return tuple(Path(f"{name}={path(own)}") if name else path(own) for name, own in pairs)

    def files(value: Any) -> tuple[Named, ...]:
        pairs = expect(value, dict, "a table from each method's name to its file").items()
        return tuple((name, path(own)) for name, own in pairs)

    def metric(value: Any) -> str:
        place, colon, function = expect(value, str, "FILE.py:FUNCTION").strip().rpartition(":")
        return f"{path(place) if place.endswith('.py') else place}{colon}{function}"

    readers = {"methods": files, "calibrate": data, "inputs": data, "metric": metric}
    own: dict[str, Any] = {}
    for key in (key for key in KEYS if key in table):
        try:
            own[key] = readers.get(key, path)(table[key])
        except GraphlintError as error:
            raise GraphlintError(f"{key}: {error}") from error
    if ("path" in own) == bool(own.get("methods")):
        raise GraphlintError("give either its `path`, or its `methods` with a file for each")
    sources = own.pop("methods", None) or ((None, own.pop("path")),)
    own.setdefault("output", sources[0][1].parent / f"{sources[0][1].stem}.pte")
    require_output_format(own["output"])
    settings = {key: value for key, value in table.items() if key not in KEYS}
    return Recipe(sources, **own, config=config, table=settings)


def _by_method(value: Any, root: Path) -> Iterator[tuple[str | None, Any]]:
    """From a path, a list of paths or of `METHOD=PATH`, or a table by method."""
    if isinstance(value, dict):
        for name, own in value.items():
            yield from ((name, path) for path in (own if isinstance(own, list) else [own]))
        return
    for text in value if isinstance(value, list) else [value]:
        name, equals, rest = expect(text, str, "a path").partition("=")
        is_named = equals and name.isidentifier() and not as_path(text, root).exists()
        yield (name, rest) if is_named else (None, text)
