"""The `.pte` and the report of a lowering, for as long as nothing that it depends on has changed."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from importlib.metadata import distributions, entry_points
from pathlib import Path
from typing import Any

import numpy as np

from .. import extra
from ..backend import entries, for_target
from ..figures import Figures
from ..findings import Estimate, Finding, Link, Memory, Point, Proved, Quality, Score, Scores
from ..ir.source import Source
from ..native.worker import Worker
from ..reports.report import Report
from ..rules import all_rules
from ..settings import Settings
from ..target import NPUS
from ..vela.cache import PriceCache, installed_files
from ..vela.config_file import usable_config
from .samples import files_in

_DISTRIBUTIONS = "torch", "torchao", "executorch", "ethos-u-vela", "tosa-tools", "numpy"
#: People patch these where they are installed.
_PATCHED = (
    "torch",
    "executorch",
    "torchao",
    "graphlint",
    "graphlint_checks",
    "graphlint_fixers",
    "tosa_serializer",
)
_VARIABLES = "ARM_", "ET_", "EXECUTORCH", "PYTHON", "TORCH", "TOSA", "VELA"
_PARTS = {
    "before": Estimate,
    "after": Estimate,
    "accuracy": Quality,
    "memory": Memory,
    "proved": Proved,
    "scores": Scores,
}


class ResultsCache:
    """Made before a command lowers anything, since importing the toolchain sets variables of its own."""

    def __init__(self) -> None:
        self._variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))  # fmt: skip
        self._toolchain = _toolchain() if _is_stock() and extra.has(extra.ETHOS_U) else None

    def result(
        self, command: Any, files: Sequence[Path], settings: Settings, report: Report,
        lower: Callable[[], bytes | None],
    ) -> bytes | None:  # fmt: skip
        """What `lower` gives and writes into `report`, or what it did before for the same command."""
        is_whole = not (settings.no_cache or settings.drawings or settings.firmware)
        if not (is_whole and self._toolchain and all(map(Path.exists, files))):
            return lower()
        disk = PriceCache()
        # Vela's own configuration files are part of a price's key.
        flags = [f"--config={usable_config(settings.vela_config)}", *settings.vela_flags]

        def entry(toolchain: bytes | None) -> Path:
            key = _key((command, self._variables, toolchain), files, settings)
            return disk.entry(key, flags, False)

        if answer := disk.read(first := entry(self._toolchain)):
            _restore(report, answer[0])
            return answer[1]["program"].tobytes() or None
        program = lower()
        # A file that was written meanwhile may have been read in either state.
        if _is_settled(report, settings) and first == entry(_toolchain()):
            disk.write(first, (_stored(report), {"program": np.frombuffer(program or b"", np.uint8)}))  # fmt: skip
        return program


def _is_stock() -> bool:
    """A toolchain that is loaded already, or customized at start-up, may have been changed in any way."""
    custom = (getattr(sys.modules.get(f"{who}customize"), "__file__", None) for who in ("site", "user"))  # fmt: skip
    is_custom = any(not file.startswith(("/usr/lib/", "/etc/")) for file in filter(None, custom))
    return not is_custom and "executorch" not in sys.modules


def _is_settled(report: Report, settings: Settings) -> bool:
    """Another run may verify what this one could not, unless the back end's files are never run here."""
    unknown = {name for name, link in report.links.items() if link.outcome == "unknown"}
    is_run = settings.target in NPUS or for_target(settings.target).is_in_runtime
    is_final = not unknown or (unknown == {"pte"} and not is_run) or report.verdict == "differs"
    return is_final and not Worker.timeouts


def _toolchain() -> bytes:
    records = [d.read_text("RECORD") for name in _DISTRIBUTIONS for d in distributions(name=name)]
    return hashlib.sha256(repr((sys.version, records, list(_sources()))).encode()).digest()


def _key(command: Any, files: Sequence[Path], settings: Settings) -> bytes:
    chosen = {key: value for key, value in vars(settings).items() if not _is_for_later(key)}
    key = hashlib.sha256(repr((command, chosen)).encode())
    for named, path in ((own, path) for own in files for path in files_in([own])):
        with path.open("rb") as file:
            key.update(repr((named, path.name, os.fstat(file.fileno()).st_size)).encode())
            while block := file.read(2**20):
                key.update(block)
    return key.digest()


def _is_for_later(setting: str) -> bool:
    """These change nothing in a lowering."""
    return setting in ("jobs", "baseline", "files") or setting.endswith("_margin")


def _sources() -> Iterator[Any]:
    plugins = [
        *(rule.check.__module__ for rule in all_rules().values()),
        *(entry.module for entry in entries().values()),
        *(entry.module for entry in entry_points(group="graphlint.fixers")),
    ]
    for package in sorted({*_PATCHED, *(module.partition(".")[0] for module in plugins)}):
        yield from installed_files(package)


def _stored(report: Report) -> dict[str, Any]:
    left_out = {"_drawings", "_evidence", "path", "build"}

    def plain(value: Any) -> Any:
        return {f.name: getattr(value, f.name) for f in fields(value) if f.name not in left_out}

    return dict(json.loads(json.dumps(report, default=plain)))


def _restore(report: Report, stored: dict[str, Any]) -> None:
    def tupled(own: dict[str, Any]) -> dict[str, Any]:
        return {
            key: tuple(value) if isinstance(value, list) else value for key, value in own.items()
        }

    def finding(own: dict[str, Any]) -> Finding:
        source, sites = own["source"] and Source(**own["source"]), list(map(tuple, own["_sites"]))
        return replace(Finding(**own), source=source, _sites=sites, path=report.path)

    vars(report).update(stored)
    vars(report).update(
        {key: stored[key] and kind(**tupled(stored[key])) for key, kind in _PARTS.items()}
    )
    report.findings = list(map(finding, stored["findings"]))
    if (quality := report.accuracy) and quality.score:
        report.accuracy = replace(quality, score=Score(**stored["accuracy"]["score"]))
    if scores := report.scores:
        report.scores = replace(scores, changed=list(map(tuple, stored["scores"]["changed"])))
    if own := stored["figures"]:
        sources = {module: Source(**source) for module, source in own["sources"].items()}
        report.figures = Figures(**own | {"sources": sources})
    report.quantizations = [Point(**point) for point in stored["quantizations"]]
    report._links = {name: Link(**link) for name, link in stored["_links"].items()}
