"""Inputs and outputs in numpy's files. Nothing is unpickled."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
from .refusal import naming


def read_arrays(path: Path) -> dict[str, Any]:
    """An `.npz`'s arrays by name, in the order in which they were saved, or an `.npy`'s one."""
    with naming(path), path.open("rb") as file:
        if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
            raise GraphlintError("not an .npz or .npy file")
        file.seek(0)
        loaded = np.load(file)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise GraphlintError("a zip archive that holds something else than arrays")
        return arrays


def packed(arrays: Sequence[Any]) -> bytes:
    np.savez(stored := io.BytesIO(), *arrays)
    return stored.getvalue()
