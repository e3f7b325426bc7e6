"""A delegate's compiled blob, and the block stream that Vela's output is packed into."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

from ..errors import GraphlintError
from ..ir.delegate import Blob, BlobTensor, Delegate

_ETHOS_U_BACKENDS = ("EthosUBackend", "ArmBackend")
_HEADER = struct.Struct("<16sIB11x")
_CONFIG_ACTION = 1
_PRODUCTS = ("ethos-u55", "ethos-u65", "ethos-u85")


def describe_delegate(backend: str, specs: Mapping[str, bytes], data: memoryview) -> Delegate:
    texts = {key: value.decode(errors="replace") for key, value in specs.items()}
    is_vela = backend in _ETHOS_U_BACKENDS and texts.get("output_format", "vela") == "vela"
    return Delegate(backend, texts, len(data), read_blob(data) if is_vela else None)


def read_blob(data: memoryview) -> Blob:
    blocks = dict(_blocks(data))
    if not {"vela_bin_stream", "inputs", "outputs", "vela_end_stream"} <= blocks.keys():
        raise GraphlintError("an Ethos-U delegate's blob is cut off or damaged")
    if "scratch_size" in blocks:
        (scratch,) = struct.unpack_from("<I", blocks["scratch_size"])
    else:
        scratch = len(blocks.get("scratch_data", b""))
    npu = _npu(blocks.get("cmd_data", memoryview(b"")))
    return Blob(_tensors(blocks["inputs"]), _tensors(blocks["outputs"]), scratch, npu)


def _blocks(data: memoryview) -> Iterator[tuple[str, memoryview]]:
    at = 0
    while at + _HEADER.size <= len(data):
        name, size, _external = _HEADER.unpack_from(data, at)
        at += _HEADER.size
        yield name.rstrip(b"\0").decode(errors="replace"), data[at : at + size]
        at += -(-size // 16) * 16


def _tensors(table: memoryview) -> tuple[BlobTensor, ...]:
    (count,) = struct.unpack_from("<i", table)
    if count == 0:
        return ()
    rank = {28: 4, 36: 6}[(len(table) - 4) // count]
    rows = struct.iter_unpack(f"<{rank + 3}i", table[4:])
    return tuple(BlobTensor(row[:rank], row[rank]) for row in rows)


def _npu(commands: memoryview) -> str | None:
    """The driver payload opens with the configuration word that the driver checks."""
    if len(commands) < 12 or bytes(commands[:4]) != b"COP1":
        return None
    action, config = struct.unpack_from("<II", commands, 4)
    if action & 0xFF != _CONFIG_ACTION or config >> 28 >= len(_PRODUCTS):
        return None
    return f"{_PRODUCTS[config >> 28]}-{1 << (config & 0xF)}"
