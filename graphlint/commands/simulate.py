"""Running a `.pte` with no board, and comparing what it gives."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
from ..ethosu.isa import NotModelled
from ..ethosu.memory import Array
from ..formats import reading
from ..formats.bundle import Case, cases_in
from ..formats.pte_file import PteFile
from ..formats.refusal import naming
from ..ir.difference import type_of
from ..runtime.host import Host
from ..runtime.kernels import Kernel
from ..runtime.method import Method
from ..runtime.program import Program


class Simulator:
    """Runs a `.pte` on this machine, with its Ethos-U delegates on graphlint's executor.

    `program` is a path or the file's bytes. State lasts from one `run` to the next.
    """

    def __init__(self, program: str | os.PathLike[str] | bytes) -> None:
        path = Path(program) if isinstance(program, str | os.PathLike) else None
        self._name = str(path or "the program")
        with naming(self._name):
            self._data = reading.compiled_bytes(path) if path else bytes(memoryview(program))  # type: ignore[arg-type]
            if self._data is None or bytes(self._data[4:8]) not in (b"ET12", b"BP08"):
                raise GraphlintError("not a .pte; `graphlint lower` makes one from a .pt2")
            file = PteFile(bytes(reading.unbundled(self._data)), path and path.parent)
            self._program = Program(file, Host(_torch_kernel))
        if "forward" in self._program.plans:
            self._method("forward")

    def run(self, *inputs: Any, method: str = "forward") -> list[Array]:
        """The outputs of one call. Inputs are arrays of the method's own types and shapes."""
        loaded = self._method(method)
        with self._inside(method):
            return loaded.run(inputs)

    def _method(self, name: str) -> Method:
        with naming(self._name):
            self._program.require(name)
        with self._inside(name):
            return self._program.method(name)

    @contextmanager
    def _inside(self, method: str) -> Iterator[None]:
        with naming(self._name if method == "forward" else f"{self._name} ({method})"):
            try:
                yield
            except NotModelled as error:
                raise GraphlintError(f"the executor does not model {error}") from error


def bundled_cases(simulator: Simulator) -> list[Case]:
    with naming(simulator._name):
        return list(cases_in(simulator._data))


def _torch_kernel(name: str, overload: str) -> Kernel:
    if find_spec("torch") is None:
        kernel = f"{name}.{overload}".rstrip(".")
        raise GraphlintError(
            f"the CPU operator {kernel} needs torch; install graphlint's ethos-u extra"
        )
    from ..toolchain.kernels import torch_kernel

    return torch_kernel(name, overload)


def briefly(array: Array) -> str:
    if array.size <= 8 or array.dtype.kind not in "fiu":
        return f"{type_of(array)}  {' '.join(f'{value:.6g}' for value in array.ravel()[:8].astype(float))}"
    best = np.argsort(-array.ravel().astype(float), kind="stable")[:3]
    largest = ", ".join(f"{array.flat[index]:.6g} at {index}" for index in best)
    return f"{type_of(array)}  smallest {array.min():.6g}, largest {largest}"
