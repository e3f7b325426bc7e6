"""What a partitioned method will need beside its delegates, before ExecuTorch has planned it."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.mirror import Mirror, Node
from .state import constants

_ALIGNMENT = 16
#: The file's tables, a delegate's headers, and one instruction with its values.
_FILE_BYTES, _DELEGATE_BYTES, _INSTRUCTION_BYTES = 1024, 1024, 256


@dataclass(frozen=True)
class Surroundings:
    """Estimates in bytes, which err on the high side."""

    arena: int = 0
    flash: int = 0
    delegates: int = 1


def surroundings(mirror: Mirror, integer_io: bool = False) -> Surroundings:
    """With `integer_io`, a fix is about to take the float inputs and outputs away."""
    stored, tags = constants(mirror), {node.marks.tag for node in mirror.nodes} - {None}
    lives, flash = [], _FILE_BYTES + _DELEGATE_BYTES * len(tags)
    starts: dict[str | None, int] = {}
    ends = {node.marks.tag: at for at, node in enumerate(mirror.nodes)}
    for at, node in enumerate(mirror.nodes):
        if node.name not in stored:
            starts.setdefault(node.marks.tag, at)
    for at, node in enumerate(mirror.nodes):
        tag, size = node.marks.tag, node.bytes if isinstance(node.bytes, int) else 0
        readers = [user for user in mirror.users(node) if not tag or user.marks.tag != tag]
        flash += _INSTRUCTION_BYTES * bool(not tag and node.inputs)
        if node.name in stored and not node.inputs:
            flash += size * any(not reader.marks.tag for reader in readers)
        elif integer_io and _is_float_end(mirror, node):
            continue
        elif readers or node.name in mirror.returned:
            reads = [ends[r.marks.tag] if r.marks.tag else mirror.position[r.name] for r in readers]
            last = len(mirror.nodes) if node.name in mirror.returned else max(reads)
            lives.append((size + -size % _ALIGNMENT, starts.get(tag, at) if tag else at, last))
    return Surroundings(_packed(lives), flash, len(tags))


def _is_float_end(mirror: Mirror, node: Node) -> bool:
    users = mirror.users(node)
    if node in mirror.user_inputs:
        return all(user.op == "quantize" and not user.marks.tag for user in users)
    return node.op == "dequantize" and not node.marks.tag and not users


def _packed(lives: list[tuple[int, int, int]]) -> int:
    """Largest first, each above all that live at the same time."""
    placed: list[tuple[int, int, int]] = []
    for size, first, last in sorted(lives, reverse=True):
        below = [top for top, start, end in placed if start <= last and first <= end]
        placed.append((max(below, default=0) + size, first, last))
    return max((top for top, _, _ in placed), default=0)
