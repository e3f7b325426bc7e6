"""Telling whether two graphs are one program, whatever their nodes are called."""

from __future__ import annotations

import hashlib
import zlib
from typing import Any

from ..ir.mirror import Mirror, Node, Ref
from ..ir.operators import is_in_place
from .state import constants, mutated_buffers


def checksums(graph: Mirror) -> dict[str, int]:
    """Of the stored tensors that it reads, as they are now. State does not count."""
    stored = (n for n in graph.nodes if n.op == "input" and n.name in constants(graph))
    read = (node for node in stored if node.read and graph.users(node))
    return {node.name: zlib.crc32((node.read and node.read()) or b"") for node in read}


def digest(graph: Mirror, stored: dict[str, int]) -> bytes:
    """Equal for graphs that compute the same outputs and writes by the same operators and weights."""
    roots: dict[str, Any] = {node.name: at for at, node in enumerate(graph.user_inputs)}
    roots |= {node.name: target for target, node in mutated_buffers(graph).items()}
    values: dict[str, bytes] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Ref):
            return values[value.name]
        if isinstance(value, Mirror):
            return digest(value, checksums(value))
        return tuple(map(plain, value)) if isinstance(value, tuple) else value

    def described(node: Node) -> Any:
        if node.op == "input":
            return roots.get(node.name), stored.get(node.name), node.dtype, len(node.shape or ())
        return node.target, plain(tuple(node.args.values()))

    for node in graph.nodes:
        values[node.name] = _hashed(described(node))
    return _hashed((plain(graph.outputs), [values[n.name] for n in graph.nodes if is_in_place(n)]))


def _hashed(description: Any) -> bytes:
    return hashlib.blake2b(repr(description).encode(), digest_size=16).digest()
