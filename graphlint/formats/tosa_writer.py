"""A TOSA mirror back to a flatbuffer."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..errors import Declined
from ..ir.mirror import Constant, Mirror, Node, Ref
from .flat_writer import FlatWriter
from .tosa_schema import ATTRIBUTES, DTYPES, OPERATORS, PARAMETERS

_NUMBER = {name: number for number, name in enumerate(OPERATORS)}


_NEVER_WRITTEN = ("COND_IF", "WHILE_LOOP", "VARIABLE", "FFT2D", "RFFT2D", "OPERATOR_")


def is_writable(mirror: Mirror) -> bool:
    return not any(n.target.removeprefix("tosa.").startswith(_NEVER_WRITTEN) for n in mirror.nodes)


def tosa_bytes(mirror: Mirror) -> bytes:
    """The flatbuffer that a mirror was read from, or a new one if it has been edited since."""
    if isinstance(mirror.origin, bytes) and mirror.edit is None:
        return mirror.origin
    if not (written := _written(tosa_digest(mirror))):
        written.append(_Writer().write(mirror))
    return written[0]


def tosa_digest(mirror: Mirror) -> bytes:
    """Equal only where `tosa_bytes` is, and far quicker to have."""
    return mirror.analysis(_digest)


def _digest(mirror: Mirror) -> bytes:
    if isinstance(mirror.origin, bytes) and mirror.edit is None:
        return hashlib.sha256(mirror.origin).digest()
    if not is_writable(mirror):
        raise Declined("TOSA graphs with control flow or variables are not rewritten")
    inputs = [node.name for node in mirror.user_inputs]
    digest = hashlib.sha256(repr((mirror.tosa_version, inputs, mirror.outputs)).encode())

    def outline(value: Any) -> Any:
        if not isinstance(value, Constant):
            return value
        digest.update(value.data)
        return value.dtype, value.shape, value.name, len(value.data)

    for node in mirror.nodes:
        args = [(key, outline(value)) for key, value in node.args.items()]
        digest.update(
            repr((node.name, node.op, node.target, node.type, node.marks.location, args)).encode()
        )
    return digest.digest()


@lru_cache(1)
def _written(digest: bytes) -> list[bytes]:
    """The latest flatbuffer. It holds all the weights, so no mirror keeps its own."""
    return []


class _Writer(FlatWriter):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[int] = []
        self.tensors: list[int] = []
        self.shapes: list[int] = []
        self.literals: dict[Any, str] = {}
        self.shared: dict[Any, int] = {}

    def write(self, mirror: Mirror) -> bytes:
        for node in mirror.nodes:
            self.node(node)
        block = self.table(
            self.text("main"),
            self.offsets(self.operators),
            self.offsets(self.tensors),
            self.texts([node.name for node in mirror.user_inputs]),
            self.texts([value.name for value in mirror.outputs]),
            self.offsets(self.shapes),
        )
        region = self.table(self.text("main"), self.offsets([block]))
        version = self.table(*zip("iii?", mirror.tosa_version))
        return self.finished(self.table(version, self.offsets([region])), b"TOSA")

    def node(self, node: Node) -> None:
        if node.op == "const":
            self.constant(node.name, node.args["value"])
            return
        self.tensor(node.name, node.shape or (), node.dtype or "unknown")
        if node.op == "input":
            return
        kind = node.target.removeprefix("tosa.")
        operands = [value.name for value in node.args["operands"]]
        operands += [self.parameter(node.args[key]) for key in PARAMETERS.get(kind, (0, []))[1]]
        attributes = tuple((form, node.args[key]) for key, form in ATTRIBUTES.get(kind, ()))
        self.operator(kind, operands, node.name, attributes, node.marks.location)

    def parameter(self, value: Ref | Constant | tuple[int, ...]) -> str:
        if isinstance(value, Ref):
            return value.name
        # Vela keys some of its work on a tensor's identity: share only what was shared before.
        key = (value, value.name) if isinstance(value, Constant) else value
        if key not in self.literals:
            name = self.literals[key] = f"literal__{len(self.literals)}"
            if isinstance(value, Constant):
                self.constant(name, value)
            else:
                data = self.bytes(struct.pack(f"<{len(value)}q", *value))
                self.shapes.append(self.table(self.text(name), ("I", len(value)), data))
                self.operator("CONST_SHAPE", [], name, ())
        return self.literals[key]

    def constant(self, name: str, value: Constant) -> None:
        self.tensor(name, value.shape, value.dtype, self.bytes(value.data))
        self.operator("CONST", [], name, ())

    def tensor(self, name: str, shape: Sequence[Any], dtype: str, data: int | None = None) -> None:
        fields = self.text(name), self.ints(shape), ("I", DTYPES.index(dtype)), data
        self.tensors.append(self.table(*fields))

    def operator(
        self, kind: str, operands: list[str], result: str, attributes: Any, location: str = ""
    ) -> None:
        key = kind, attributes
        if key not in self.shared:
            vectors: dict[str, Any] = {"ints": self.ints, "bytes": self.bytes, "text": self.text}
            fields = [vectors[f](v) if f in vectors else (f, v) for f, v in attributes]
            self.shared[key] = self.table(*fields)
        number = _NUMBER[kind]
        place = self.table(self.text(location)) if location else None
        names = self.texts(operands), self.texts([result]), place
        self.operators.append(self.table(("I", number), ("B", number), self.shared[key], *names))
