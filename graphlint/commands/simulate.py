"""Running a `.pte` with no board, and comparing what it gives."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError, nearest
from ..ethosu.isa import NotModelled
from ..ethosu.memory import Array
from ..formats import reading
from ..formats.bundle import Case, cases_in
from ..formats.pte_file import PteFile
from ..formats.refusal import naming
from ..runtime.kernels import Kernel
from ..runtime.method import Method
from ..runtime.values import blank

#: With `share_mutable_buffers`, ExecuTorch plans all methods' state in the arena of this number.
_SHARED_ARENA = 2


class Simulator:
    """Runs a `.pte` on this machine, with its Ethos-U delegates on graphlint's executor.

    `program` is a path or the file's bytes. State lasts from one `run` to the next.
    """

    def __init__(self, program: str | os.PathLike[str] | bytes) -> None:
        path = Path(program) if isinstance(program, str | os.PathLike) else None
        self._name = str(path or "the program")
        self._methods: dict[str, Method] = {}
        with naming(self._name):
            self._data = reading.compiled_bytes(path) if path else bytes(memoryview(program))  # type: ignore[arg-type]
            if self._data is None or bytes(self._data[4:8]) not in (b"ET12", b"BP08"):
                raise GraphlintError("not a .pte; `graphlint lower` makes one from a .pt2")
            self._file = PteFile(bytes(reading.unbundled(self._data)), path and path.parent)
            self._plans = {plan.text(0): plan for plan in self._file.plans}
        self._shared: dict[int, Array] = {}
        if "forward" in self._plans:
            self._method("forward")

    def run(self, *inputs: Any, method: str = "forward") -> list[Array]:
        """The outputs of one call. Inputs are arrays of the method's own types and shapes."""
        loaded = self._method(method)
        with self._inside(method):
            return loaded.run(inputs)

    def _method(self, name: str) -> Method:
        if name not in self._plans:
            hint = nearest(name, self._plans) or f"; it has {', '.join(self._plans)}"
            raise GraphlintError(f"{self._name}: there is no method '{name}'{hint}")
        if name not in self._methods:
            with self._inside(name):
                arenas = [
                    blank(size * bool(i))
                    for i, size in enumerate(self._plans[name].numbers(8, "q"))
                ]
                if len(arenas) > _SHARED_ARENA:
                    own = arenas[_SHARED_ARENA]
                    arenas[_SHARED_ARENA] = self._shared.setdefault(len(own), own)
                state = [arena.copy() for arena in arenas[_SHARED_ARENA:][:1] if self._methods]
                self._methods[name] = Method(self._plans[name], self._file, arenas, _torch_kernel)
                for earlier in state:
                    arenas[_SHARED_ARENA][:] = earlier
        return self._methods[name]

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
    kernel = f"{name}.{overload}".rstrip(".")
    if find_spec("torch") is None:
        raise GraphlintError(
            f"the CPU operator {kernel} needs torch; install graphlint's ethos-u extra"
        )
    from ..toolchain.kernels import torch_kernel

    if found := torch_kernel(name, overload):
        return found
    raise GraphlintError(f"torch has no kernel for the CPU operator {kernel}")


def differences(
    outputs: Sequence[Array], expected: Sequence[Any], tolerance: float
) -> Iterator[str]:
    """How the outputs differ from the expected ones, by more than `tolerance`."""
    if len(outputs) != len(expected):
        yield f"there are {len(outputs)} outputs, and {len(expected)} were expected"
        return
    for slot, (got, wanted) in enumerate(zip(outputs, map(np.asarray, expected))):
        if (got.shape, got.dtype.kind == "f") != (wanted.shape, wanted.dtype.kind == "f"):
            yield f"output {slot} is {_type(got)}, and {_type(wanted)} was expected"
            continue
        off = ~np.isclose(got, wanted, rtol=0, atol=tolerance, equal_nan=True)
        if off.any():
            largest = np.abs(got[off].astype(float) - wanted[off]).max()
            yield f"output {slot} differs in {off.sum():,} of {off.size:,} values, by up to {largest:.6g}"


def shortfalls(outputs: Sequence[Array], expected: Sequence[Array], min_sqnr: float) -> list[str]:
    """Like `differences`, with a signal-to-noise ratio in dB as the tolerance of floats."""
    if unlike := list(differences(outputs, expected, np.inf)):
        return unlike
    found = []
    for slot, (got, wanted) in enumerate(zip(outputs, expected)):
        if not (count := int((got != wanted).sum())):
            continue
        if got.dtype.kind != "f":
            found.append(f"output {slot} differs in {count:,} of {got.size:,} values")
            continue
        with np.errstate(all="ignore"):
            sqnr = 20 * np.log10(
                np.linalg.norm(wanted.astype(float)) / np.linalg.norm(got.astype(float) - wanted)
            )
        if not sqnr >= min_sqnr:
            found.append(f"output {slot} agrees to {sqnr:.1f} dB, below {min_sqnr:g}")
    return found


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def briefly(array: Array) -> str:
    if array.size <= 8 or array.dtype.kind not in "fiu":
        return f"{_type(array)}  {' '.join(f'{value:.6g}' for value in array.ravel()[:8].astype(float))}"
    best = np.argsort(-array.ravel().astype(float), kind="stable")[:3]
    largest = ", ".join(f"{array.flat[index]:.6g} at {index}" for index in best)
    return f"{_type(array)}  smallest {array.min():.6g}, largest {largest}"
