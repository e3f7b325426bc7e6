"""Each setting's key, and how its value is read."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..backend import targets
from ..errors import GraphlintError, nearest
from ..findings import SEVERITIES
from ..rules import find_rule
from ..settings import ADJUSTMENTS, QUANTIZATIONS, TUNINGS, Suppression
from ..target import CORES
from ..text_files import read_text

_UNITS = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
}
_SIZE = re.compile(r"(\d+(?:_\d+)*(?:\.\d+)?)\s*([a-z]*)")
PATHS = ("baseline", "vela-config", "kernels")


def expect(value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise GraphlintError(f"expected {wanted}, not {value!r}")
    return value


def _text(value: Any) -> str:
    return str(expect(value, str, "text")).strip()


def _one_of(choices: Sequence[str]) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        word = _text(value).lower().replace("_", "-")
        if word not in choices:
            longer = [choice for choice in choices if choice.startswith(word)]
            listed = f"; choose from {', '.join(longer or choices)}"
            hint = listed if longer else nearest(word, choices) or listed
            raise GraphlintError(f"unknown value '{value}'{hint}")
        return word

    return choose


def _words(value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else expect(value, list | tuple | set, "a list")
    return tuple(word for item in items for word in _text(item).replace(",", " ").split())


def _rules(value: Any) -> tuple[str, ...]:
    return tuple(find_rule(word.lower()).name for word in _words(value))


def _strings(value: Any) -> tuple[str, ...]:
    return tuple(
        map(_text, [value] if isinstance(value, str) else expect(value, list | tuple, "a list"))
    )


def _flags(value: Any) -> tuple[str, ...]:
    try:
        return tuple(word for item in _strings(value) for word in shlex.split(item, posix=False))
    except ValueError as error:
        raise GraphlintError(str(error).lower()) from error


def size(value: Any) -> int:
    found = None if isinstance(value, bool) else _SIZE.fullmatch(str(value).strip().lower())
    if not found or found[2] not in _UNITS:
        raise GraphlintError(f"expected a size such as 524288, '512KiB' or '2 MB', not {value!r}")
    return int(float(found[1]) * _UNITS[found[2]])


def _share(value: Any) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", str(value).strip())
    if not found:
        raise GraphlintError(f"expected a percentage such as '2%', not {value!r}")
    return float(found[1]) / 100


def _decibels(value: Any) -> float:
    found = re.fullmatch(r"(-?\d+(?:\.\d+)?)\s*(?:db)?", str(value).strip().lower())
    if not found:
        raise GraphlintError(f"expected decibels such as 20 or '20 dB', not {value!r}")
    return float(found[1])


def _lost_decibels(value: Any) -> float:
    if (decibels := _decibels(value)) < 0:
        raise GraphlintError(f"expected decibels from 0 on, not {value!r}")
    return decibels


def _drop(value: Any) -> float:
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?)\s*(%?)", str(value).strip().lower())
    if not found:
        raise GraphlintError(f"expected points such as '1%', or a number, not {value!r}")
    return float(found[1]) / (100 if found[2] else 1)


def _severities(value: Any) -> dict[str, str]:
    pairs = expect(value, dict, "a table from rule to severity").items()
    return {find_rule(rule.lower()).name: _one_of(SEVERITIES)(level) for rule, level in pairs}


def _suppressions(value: Any) -> tuple[Suppression, ...]:
    fields = ("rule", "module", "reason")
    for entry in expect(value, list, "a list of tables: [[suppress]]"):
        for key in expect(entry, dict, "a table").keys() - fields:
            raise GraphlintError(f"unknown key '{key}'{nearest(key, fields)}")
        for key in (
            key for key in fields if key not in entry or not (_text(entry[key]) or key == "module")
        ):
            raise GraphlintError(f"every entry needs a {key}")
    return tuple(
        Suppression(find_rule(e["rule"].lower()).name, e["module"], e["reason"]) for e in value
    )


def as_path(value: Any, root: Path) -> Path:
    if "\0" in str(value):
        raise GraphlintError(f"expected a path, not {value!r}")
    return root / (value if isinstance(value, Path) else _text(value).replace("\\", "/"))


def _vela_config(value: Any, root: Path) -> str:
    """Vela finds its own files, such as `Arm/vela.ini`, by that short name."""
    return str(path.absolute()) if (path := as_path(value, root)).is_file() else _text(value)


def _kernels(value: Any, root: Path) -> tuple[str, ...]:
    if isinstance(value, str | Path) and "::" not in str(value):
        try:
            lines = read_text(as_path(value, root)).splitlines()
        except GraphlintError as error:
            raise GraphlintError(f"{value}: {error}") from error
        return tuple(
            re.findall(r"\w+::[\w.]+", "\n".join(line.partition("#")[0] for line in lines))
        )
    return _words(value)


def _count(value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not str(value).strip().isdecimal() or int(value) < least:
        raise GraphlintError(f"expected a whole number from {least} on, not {value!r}")
    return int(value)


def _switch(value: Any) -> bool:
    return bool(expect(value, bool, "true or false"))


KEYS: dict[str, Any] = {
    "target": lambda value: _one_of(targets())(value), "system-config": _text, "memory-mode": _text,
    "vela-config": _vela_config, "vela-flags": _flags, "select": _rules, "ignore": _rules,
    "severity": _severities, "suppress": _suppressions, "fail-on": _one_of(SEVERITIES),
    "exclude": _strings, "arena-budget": size, "scratch-budget": size, "flash-budget": size,
    "kernels": _kernels, "baseline": as_path, "cycles-margin": _share, "sram-margin": _share,
    "unsafe-fixes": _switch, "min-sqnr": _decibels, "sram-budget": size,
    "optimize": _one_of(("cycles", "sram")), "no-cache": _switch, "jobs": _count,
    "quantize": _one_of(QUANTIZATIONS), "core": _one_of(CORES), "max-drop": _drop,
    "tune": lambda value: tuple(map(_one_of(TUNINGS + ADJUSTMENTS), _words(value))),
    "int16": _words, "keep-float": _words, "firmware": _switch, "flash-margin": _share,
    "sqnr-margin": _lost_decibels, "top1-margin": _share, "metric-margin": _share, "proved-margin": _share,
    "cpu-margin": lambda value: _count(value, 0), "interface-margin": _one_of(("none", "new-methods", "any")),
}  # fmt: skip
#: What a `[[model]]` may say besides. Elsewhere, `fix` would have `check` change the files.
BUILD_SWITCHES = dict.fromkeys(("fix", "verify-each"), _switch)
SWITCHES = dict.fromkeys(("fix", "verify", "verify-each", "drawings"), _switch)
