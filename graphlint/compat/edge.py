"""ExecuTorch's calls from an exported program to its delegates."""

from __future__ import annotations

from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.dialects._ops import ops
from executorch.exir.lowered_backend_module import LoweredBackendModule

__all__ = ["Partitioner", "ops", "to_backend", "to_edge", "to_edge_transform_and_lower"]


def edge_config(is_strict: bool = False) -> Any:
    """ExecuTorch's strict check refuses quantize operators."""
    return EdgeCompileConfig(_check_ir_validity=is_strict)


def pte_of_delegate(program: Any, backend_id: str, blob: bytes, specs: Any) -> bytes:
    """A `.pte` that only calls one delegate. `program` gives the types of its inputs and outputs."""
    edge = to_edge(program).exported_program()
    return bytes(LoweredBackendModule(edge, backend_id, blob, specs).buffer())
