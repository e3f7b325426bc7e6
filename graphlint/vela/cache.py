"""Prices and verdicts on disk. An entry that is missing, damaged or unwritable costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .. import atomic
from ..errors import GraphlintError

MAX_BYTES = 512 * 2**20
#: Vela, and the reference model.
NATIVE_TOOLS = "ethosu", "tosa_reference_model"
_CONFIG = re.compile(r"--config[= ](\S+)")
_CODE = ".py", ".so", ".pyd", ".dylib", ".ini", ".yaml", ".fbs"


def folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GRAPHLINT_CACHE_DIR") or shared / "graphlint") / "prices"


def installed_files(package: str) -> list[tuple[str, int, int, int]]:
    """Shows whether a package's code was edited where it is installed. It imports nothing."""
    spec = find_spec(package)
    folders = spec.submodule_search_locations or () if spec else ()
    inside = (
        os.path.join(parent, name)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(_CODE)
    )
    paths = sorted(inside) or ([spec.origin] if spec and spec.origin else [])
    return [(p, (s := os.stat(p)).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]


@cache
def _judges() -> bytes:
    """What an entry depends on beside its subject: our own code, NumPy, Vela and the reference model."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    builds = np.__version__, list(map(installed_files, NATIVE_TOOLS))
    return hashlib.sha256(b"".join(sources) + json.dumps(builds).encode()).digest()


class PriceCache:
    """A price is keyed on the graph, the flags, the configuration files' text and Vela's build."""

    def __init__(self) -> None:
        self.folder, self.vela = folder(), distribution("ethos-u-vela")
        self.build = f"{_judges().hex()} {self.vela.version}"
        #: Pruning lists the whole folder, so it waits until this many more bytes are written.
        self.until_pruning = 0

    def entry(self, graph: bytes, flags: Sequence[str], by_layer: bool) -> Path:
        words = " ".join(flags)
        key = hashlib.sha256(json.dumps([self.build, _CONFIG.sub("", words), by_layer]).encode())
        for name in _CONFIG.findall(words):
            for file in (Path(name), Path(str(self.vela.locate_file("ethosu/config_files")), name)):
                key.update(hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest())
        key.update(graph)
        return self.folder / f"{key.hexdigest()}.npz"

    def verdict(self, subject: Sequence[bytes | memoryview], judge: Callable[[], Any]) -> Any:
        """What `judge` returns, as JSON, or what it returned for the same subject before."""
        digests = [hashlib.sha256(part).digest() for part in (_judges(), *subject)]
        entry = self.folder / f"{hashlib.sha256(b''.join(digests)).hexdigest()}.npz"
        if (answer := self.read(entry)) is None:
            self.write(entry, answer := (judge(), {}))
        return answer[0]

    def read(self, entry: Path) -> tuple[Any, ...] | None:
        # Damage shows as any error of zipfile, NumPy or json.
        with contextlib.suppress(Exception), np.load(entry) as stored:
            arrays = dict(stored)
            name, names, summary, *tables = json.loads(arrays.pop("tables").tobytes())
            if (name, names) == (entry.name, sorted(arrays)):
                os.utime(entry)
                return summary, arrays, *tables
        return None

    def write(self, entry: Path, answer: tuple[Any, ...]) -> None:
        summary, arrays, *tables = answer
        text = json.dumps([entry.name, sorted(arrays), summary, *tables]).encode()
        with contextlib.suppress(OSError, GraphlintError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # Entries hold the model's weights, and the folder may have been made by something else.
            self.folder.chmod(0o700)
            with atomic.replacing(entry) as file:
                os.chmod(file.name, 0o600)
                np.savez(file, tables=np.frombuffer(text, np.uint8), **arrays)
            self.until_pruning -= entry.stat().st_size
            if self.until_pruning < 0:
                self.until_pruning = MAX_BYTES // 8
                self.prune(MAX_BYTES - self.until_pruning)

    def prune(self, room: int) -> None:
        entries = [(path.stat(), path) for path in self.folder.glob("*.npz")]
        for status, path in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            room -= status.st_size
            if room < 0:
                path.unlink(missing_ok=True)
