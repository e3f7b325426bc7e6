"""ExecuTorch's calls from an exported program to its delegates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.dialects._ops import ops
from executorch.exir.lowered_backend_module import LoweredBackendModule

from ..errors import GraphlintError
from . import hooks
from .programs import programs_of

__all__ = ["Partitioner", "ops", "to_backend", "to_edge", "to_edge_transform_and_lower"]


def edge_config(is_strict: bool = False) -> Any:
    """ExecuTorch's strict check refuses quantize operators."""
    return EdgeCompileConfig(_check_ir_validity=is_strict)


def pte_of_delegate(program: Any, backend_id: str, blob: bytes, specs: Any) -> bytes:
    """A `.pte` that only calls one delegate. `program` gives the types of its inputs and outputs."""
    edge = to_edge(program).exported_program()
    return bytes(LoweredBackendModule(edge, backend_id, blob, specs).buffer())


class _Done(BaseException):
    """Ends a call of ExecuTorch's early, with its result so far."""


@dataclass
class OneCall:
    """`to_edge_transform_and_lower` in its parts. Each part is ExecuTorch's own, with the others stubbed."""

    function: Callable[..., Any]
    #: All but the programs.
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        # The first part adds to the configuration what the last one must allow.
        self.arguments["compile_config"] = self.arguments.get("compile_config") or edge_config(True)

    def to_edge(self, programs: Any) -> Any:
        def stop(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            raise _Done(original(*args, **kwargs))

        try:
            with hooks.installed({hooks.FIRST_EDGE: stop}):
                self.function(programs, **self.arguments)
        except _Done as done:
            return done.args[0]
        raise GraphlintError(f"this installation has no {hooks.FIRST_EDGE.path}")

    def transform(self, manager: Any) -> Any:
        return self._from(manager, {}, partitioner=None, compile_config=edge_config())

    def to_backend(self, partitioners: dict[str, Any], manager: Any) -> Any:
        return manager.to_backend(partitioners)

    def check(self, manager: Any) -> Any:
        """ExecuTorch's last checks of what the partitioners have left."""
        return self._from(manager, {hooks.TO_BACKEND: lambda *_: manager}, transform_passes=None)

    def _from(self, manager: Any, stubs: Any, **changed: Any) -> Any:
        with hooks.installed({hooks.FIRST_EDGE: lambda *_: manager, **stubs}):
            return self.function(programs_of(manager), **self.arguments | changed)
