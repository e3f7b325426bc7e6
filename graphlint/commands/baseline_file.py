"""The baseline's format."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import GraphlintError
from ..figures import LAYER_UNITS, MEASURES, Figures
from ..text_files import read_text

VERSION = 2
#: The files as they are, and those that `lower` makes, by their outputs.
MODELS, BUILDS = "models", "builds"
_FIELDS = ("rule", "module", "operator", "severity", "stage")

#: Rule, module path, operator and severity. Node names and line numbers change with every export.
Key = tuple[str, str, str, str]
#: A section, and a path from the baseline's folder.
Name = tuple[str, str]


@dataclass
class Entry:
    counts: Counter[Key] = field(default_factory=Counter)
    stages: dict[Key, str] = field(default_factory=dict)
    figures: Figures | None = None
    #: For a build: the model that it is made from, and what for.
    source: str | None = None
    target: str | None = None


def read(path: Path, may_be_missing: bool) -> dict[Name, Entry]:
    if may_be_missing and not path.exists():
        return {}
    try:
        document = _current(json.loads(read_text(path)))
        return {
            (section, name): _entry(stored)
            for section in (MODELS, BUILDS)
            for name, stored in document[section].items()
        }
    except GraphlintError as error:
        hint = "" if path.exists() else "; create it with --update-baseline"
        raise GraphlintError(f"{path}: {error}{hint}") from error
    except KeyError as error:
        raise GraphlintError(f"{path}: not a graphlint baseline (no key {error})") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise GraphlintError(f"{path}: not a graphlint baseline ({error})") from error


def _current(document: Any) -> Any:
    if document["version"] == 1:
        return {MODELS: {name: _from_version_1(own) for name, own in document[MODELS].items()}, BUILDS: {}}  # fmt: skip
    if document["version"] != VERSION:
        raise GraphlintError(
            f"version {document['version']!r} is not one that this graphlint reads (1 and {VERSION})"
        )
    return document


def _from_version_1(stored: Any) -> dict[str, Any]:
    """Its `sram` was the NPU's part alone, and is still held against that."""
    names = {"cycles": "cycles", "sram": "npu_sram"}
    figures = {new: int(stored[old]) for old, new in names.items() if old in stored}
    return {"figures": figures, "findings": stored["findings"]}


def _entry(stored: Any) -> Entry:
    entry = Entry()
    entry.source, entry.target = (
        str(stored[k]) if k in stored else None for k in ("source", "target")
    )
    for finding in stored["findings"]:
        rule, module, operator, severity, stage = (str(finding[key]) for key in _FIELDS)
        entry.counts[rule, module, operator, severity] += int(finding["count"])
        entry.stages[rule, module, operator, severity] = stage
    if numbers := stored.get("figures"):
        for key, value in numbers.items():
            if key not in MEASURES or isinstance(value, bool) or not math.isfinite(value):
                raise ValueError(f"the figure {key!r} is {value!r}")
        layers = {unit: _counts(own) for unit, own in stored.get("layers", {}).items()}
        entry.figures = Figures(numbers, _interface(stored), _counts(stored.get("kernels", {})), layers)  # fmt: skip
    return entry


def _counts(stored: Any) -> dict[str, int]:
    return {name: int(count) for name, count in stored.items()}


def _interface(stored: Any) -> dict[str, dict[str, list[str]]] | None:
    if "interface" not in stored:
        return None
    return {
        method: {key: list(map(str, sides[key])) for key in ("inputs", "outputs", *sides)}
        for method, sides in stored["interface"].items()
    }


def as_bytes(entries: Mapping[Name, Entry]) -> bytes:
    document: dict[str, Any] = {"version": VERSION, MODELS: {}, BUILDS: {}}
    for (section, name), entry in sorted(entries.items()):
        findings = [
            {**dict(zip(_FIELDS, (*key, entry.stages[key]))), "count": count}
            for key, count in sorted(entry.counts.items())
        ]
        if findings or entry.figures:
            source = {"source": entry.source, "target": entry.target} if entry.source else {}
            figures = _stored_figures(entry.figures) if entry.figures else {}
            document[section][name] = {**source, **figures, "findings": findings}
    return (json.dumps(document, indent=2) + "\n").encode()


def _stored_figures(figures: Figures) -> dict[str, Any]:
    left_out = {"npu_sram"} if "sram" in figures.numbers else set()
    unit = next((unit for unit in LAYER_UNITS if unit in figures.layers), None)
    parts = {
        "figures": {key: figures.numbers[key] for key in MEASURES if key in figures.numbers.keys() - left_out},
        "interface": figures.interface,
        "kernels": dict(sorted(figures.kernels.items())),
        "layers": unit and {unit: dict(sorted(figures.layers[unit].items()))},
    }  # fmt: skip
    return {key: part for key, part in parts.items() if part}
