"""Each sample's class, from an array or from text."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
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
