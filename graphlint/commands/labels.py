"""Each sample's class, from an array or from text, and the user's own metric."""

from __future__ import annotations

import runpy
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ..analysis.scoring import Metric
from ..errors import GraphlintError, first_line
from ..formats.refusal import naming
from ..text_files import read_text
from .binding import is_label
from .samples import ARRAY_SUFFIXES, named_arrays


def labels_in(path: Path) -> list[int]:
    """Numbers of classes, or one-hot rows."""
    stored = named_arrays(path) if path.suffix.lower() in ARRAY_SUFFIXES else None
    with naming(path):
        if stored is None:
            return _classes(_from_text(read_text(path)))
        keys = list(filter(is_label, stored)) or list(stored)
        if len(keys) != 1:
            raise GraphlintError(
                f"holds {len(stored)} arrays; save the labels alone, or under the name `labels`"
            )
        return _classes(stored[keys[0]].whole())


def metric_named(name: str) -> Metric:
    """`file.py:function`, or `module:function`."""
    place, _, function = name.rpartition(":")
    if not place:
        raise GraphlintError(f"--metric takes FILE.py:FUNCTION or MODULE:FUNCTION, not '{name}'")
    try:
        metric = runpy.run_path(place)[function] if place.endswith(".py") else resolve_name(name)
    except Exception as error:
        raise GraphlintError(f"{name}: the metric does not load: {first_line(error)}") from error
    if not callable(metric):
        raise GraphlintError(f"{name}: the metric is not a function")
    return metric


def _from_text(text: str) -> Any:
    lines = (line.partition("#")[0].replace(",", " ").split() for line in text.splitlines())
    rows = [list(map(_number, words)) for words in lines if words]
    is_table = len(set(map(len, rows))) == 1
    return np.array(rows if is_table else [number for row in rows for number in row])


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise GraphlintError(f"'{word[:40]}' is not the number of a class") from None


def _classes(values: Any) -> list[int]:
    has_rows = values.ndim > 1 and values.shape[-1] > 1
    if has_rows and np.isin(values, (0, 1)).all() and (values.sum(-1) == 1).all():
        values = values.argmax(-1)
    elif has_rows and values.size > values.shape[-1] and _is_numbered(values):
        raise GraphlintError("its first column counts the rows; save the classes alone")
    values = values.astype(float).ravel()
    if odd := values[~(np.isfinite(values) & (values >= 0) & (values == values.round()))].tolist():
        raise GraphlintError(f"'{odd[0]:g}' is not the number of a class")
    return list(map(int, values))


def _is_numbered(table: Any) -> bool:
    return table.ndim == 2 and len(table) > 2 and bool((np.diff(table[:, 0]) == 1).all())
