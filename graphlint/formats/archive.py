"""The zip containers: `.pt2` in both layouts, `exir.save` files and ETRecords."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import GraphlintError
from ..ir.mirror import ELEMENT_BYTES, Mirror
from . import limits
from .graph_json import DTYPES, is_exir, parse_json, read_program
from .refusal import naming

FLAT_GRAPH = "serialized_exported_program.json"
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_RECORD_EXTRAS = ("_state_dict", "_constants", "_example_inputs", "_map", "_outputs", "_inputs")


def read_archive(path: Path) -> tuple[str, list[Mirror]]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise GraphlintError("the zip archive is cut off or damaged") from error
    if any(info.compress_type not in _COMPRESSIONS for info in archive.infolist()):
        raise GraphlintError(
            "the zip archive is damaged, or packed in a way that torch cannot read"
        )
    names = archive.namelist()
    root = names[0].split("/")[0] if names else ""
    if "ETRECORD_V0" in names:
        return "etrecord", list(_record_graphs(archive))
    if FLAT_GRAPH in names:
        program = read_json(archive, FLAT_GRAPH)
        return "exir" if is_exir(program) else "pt2", list(read_program(program, "forward"))
    models = [n for n in names if n.startswith(f"{root}/models/") and n.endswith(".json")]
    if models:
        return "pt2", [m for member in models for m in _archived_model(archive, root, member)]
    if any("data/aotinductor/" in name for name in names):
        raise GraphlintError("an AOTInductor package, which holds compiled code and no graph")
    if f"{root}/archive_format" in names:
        raise GraphlintError("a .pt2 archive with no graph in it, as a failed save leaves")
    if f"{root}/data.pkl" in names:
        raise GraphlintError(
            "a torch.save or TorchScript file, which holds no exported graph; "
            "save the model with torch.export.save"
        )
    raise GraphlintError("a zip archive that holds no exported program")


def read_json(archive: zipfile.ZipFile, member: str) -> Any:
    info = archive.getinfo(member)
    limits.require(info.file_size, limits.MAX_GRAPH_BYTES, f"the unpacked size of {member}")
    if info.file_size > 2**20:
        ratio = info.file_size // max(info.compress_size, 1)
        limits.require(ratio, limits.MAX_COMPRESSION, f"the compression ratio of {member}")
    with archive.open(member) as stream:
        return parse_json(stream.read(info.file_size))


def _record_graphs(archive: zipfile.ZipFile) -> Iterator[Mirror]:
    found = False
    for member in archive.namelist():
        if member.endswith(_RECORD_EXTRAS) or member in ("ETRECORD_V0", "export_graph_id"):
            continue
        found = True
        yield from read_program(read_json(archive, member), member)
    if not found:
        raise GraphlintError("an ETRecord with no graph in it")


def _archived_model(archive: zipfile.ZipFile, root: str, member: str) -> Iterator[Mirror]:
    model = Path(member).stem
    readers: dict[str, Callable[[], bytes | None]] = {}
    for kind in ("weights", "constants"):
        folder = f"{root}/data/{kind}"
        index = f"{folder}/{model}_{kind}_config.json"
        if index in archive.NameToInfo:
            for target, entry in read_json(archive, index)["config"].items():
                readers[target] = partial(_tensor_bytes, archive, folder, entry)
    return read_program(
        read_json(archive, member), "forward" if model == "model" else model, readers
    )


def _tensor_bytes(archive: zipfile.ZipFile, folder: str, entry: Any) -> bytes | None:
    """A stored tensor's elements in row-major order, or None if they cannot be had."""
    try:
        meta = entry["tensor_meta"]
        sizes, strides = ([s["as_int"] for s in meta[key]] for key in ("sizes", "strides"))
        width = ELEMENT_BYTES[DTYPES[meta["dtype"]]]
        span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))
        start = meta["storage_offset"]["as_int"]
        largest = max(start + span, math.prod(sizes))
        if entry["use_pickle"] or not 0 < largest * width <= limits.MAX_TENSOR_BYTES:
            return None
        if min(start, *sizes, *strides, 0) < 0:
            return None
        member = archive.getinfo(f"{folder}/{entry['path_name']}")
    except (LookupError, TypeError, ValueError):
        return None
    with naming(str(archive.filename)), archive.open(member) as stream:
        storage = stream.read((start + span) * width)[start * width :]
    if len(storage) != span * width:
        return None
    if all(s == 1 or strides[i] == math.prod(sizes[i + 1 :]) for i, s in enumerate(sizes)):
        return storage
    if math.prod(sizes) > 2**20:
        return None
    steps = [[index * stride * width for index in range(s)] for s, stride in zip(sizes, strides)]
    return b"".join(storage[at : at + width] for at in map(sum, product(*steps)))
