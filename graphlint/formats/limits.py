"""Limits on what a file may ask of a reader. All are far above real models."""

from __future__ import annotations

from ..errors import GraphlintError

MAX_GRAPH_BYTES = 512 * 2**20
MAX_TENSOR_BYTES = 256 * 2**20
MAX_COMPRESSION = 200
MAX_NODES = 1_000_000
MAX_JSON_CONTAINERS = 20_000_000
MAX_NESTING = 32
MAX_RANK = 64


def require(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise GraphlintError(f"{what} is {amount:,}, above graphlint's limit of {limit:,}")
