"""A program kept as an array in C source, as firmware projects do."""

from __future__ import annotations

import re
from pathlib import Path

from ..errors import GraphlintError

SUFFIXES = (".h", ".hpp", ".c", ".cc", ".cpp")
#: The array has to start this near the top, so that other sources are passed over quickly.
HEAD_BYTES = 2**16
_COMMENT = re.compile(rb"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_ARRAY = re.compile(rb"\{((?:\s*\w{1,6}\s*,){8})")

IDENTIFIERS = (b"ET12", b"BP08", b"TFL3")


def _numbers(text: bytes) -> bytes:
    text = text.translate(None, b" \t\r\n\f").lower().removesuffix(b",") + b","
    if len(text) == 5 * text.count(b"0x") and text[4::5].strip(b",") == b"":
        return bytes.fromhex(text.replace(b"0x", b"").replace(b",", b"").decode())
    return bytes(int(word.rstrip(b"u"), 0) & 0xFF for word in text[:-1].split(b","))


def _start(code: bytes) -> int | None:
    for array in _ARRAY.finditer(code, 0, HEAD_BYTES):
        try:
            if _numbers(array[1])[4:] in IDENTIFIERS:
                return array.start(1)
        except ValueError:
            continue
    return None


def holds_program(path: Path) -> bool:
    with path.open("rb") as file:
        return _start(_COMMENT.sub(b"", file.read(HEAD_BYTES))) is not None


def read_array(path: Path) -> bytes:
    code = _COMMENT.sub(b"", path.read_bytes())
    body, closed, _ = code[_start(code) :].partition(b"}")
    if not closed:
        raise GraphlintError("the array is cut off")
    try:
        return _numbers(body)
    except ValueError:
        raise GraphlintError("the array holds something else than bytes") from None


def as_source(program: bytes, path: Path) -> bytes:
    """Vela's blobs must be aligned to 16 bytes, in memory that the NPU can read."""
    name = re.sub(r"\W|^(?=\d)", "_", path.stem, flags=re.ASCII)
    rows = (
        program[at : at + 16].hex(" ").replace(" ", ", 0x") for at in range(0, len(program), 16)
    )
    head = f'__attribute__((section("network_model_sec"), aligned(16))) unsigned char {name}[] = {{'
    return "\n".join([head, *(f"    0x{row}," for row in rows), "};\n"]).encode()
