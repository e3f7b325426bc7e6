"""A compiled delegate, as its call site knows it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class BlobTensor:
    shape: tuple[int, ...]
    element_bytes: int


@dataclass(frozen=True)
class Blob:
    """`npu` is the accelerator that the command stream itself asks for."""

    inputs: tuple[BlobTensor, ...]
    outputs: tuple[BlobTensor, ...]
    scratch: int
    npu: str | None


@dataclass(frozen=True)
class Delegate:
    backend: str
    specs: Mapping[str, str]
    size: int
    blob: Blob | None
