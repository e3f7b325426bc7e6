"""The prices of an earlier search, kept under each graph's structure and not its weights.

With the same prices a search takes the same decisions, so a model that was only trained again is
not compiled trial by trial. After an edit, only the graphs that hold the edit are. Such a price's
command stream is another model's: it steers the search, and is never run or reported.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.mirror import Constant, Mirror
from ..tosa.windows import structure
from .cache import PriceCache

#: Vela stores and skips weights in another way once about half are zero.
_SPARSE = 0.45


class Replay:
    def __init__(self, disk: PriceCache) -> None:
        self.disk = disk
        self._entries: dict[Any, Path] = {}
        self._seen: Counter[str] = Counter()

    def read(self, key: Any, mirror: Mirror, flags: Sequence[str]) -> tuple[Any, ...] | None:
        if (answer := self.disk.read(self._entry(key, mirror, flags))) is None:
            return None
        summary, arrays, *tables = answer
        return summary, arrays | {"weight_data": np.zeros(arrays["weight_data"], np.uint8)}, *tables

    def write(
        self, key: Any, mirror: Mirror, flags: Sequence[str], answer: tuple[Any, ...]
    ) -> None:
        summary, arrays, *tables = answer
        size = {"weight_data": np.array(arrays["weight_data"].size)}
        if not self.disk.read(entry := self._entry(key, mirror, flags)):
            self.disk.write(entry, (summary, arrays | size, *tables))

    def _entry(self, key: Any, mirror: Mirror, flags: Sequence[str]) -> Path:
        """Some fixes change only weights, so graphs of one structure are told apart by their turn."""
        if key not in self._entries:
            weights = (node.args.get("weight") for node in mirror.nodes)
            sparse = [w.data.count(0) > _SPARSE * len(w.data) for w in weights if isinstance(w, Constant)]  # fmt: skip
            outline = repr((structure(mirror), sparse, key[1:]))
            self._seen[outline] += 1
            subject = f"{self._seen[outline]} {outline}".encode()
            self._entries[key] = self.disk.entry(subject, flags, key[1])
        return self._entries[key]
