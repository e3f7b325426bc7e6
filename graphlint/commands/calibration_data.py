"""The calls of `--calibrate`, and data that cannot be what the model is meant to get."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import GraphlintError
from .samples import Samples, files_in

#: Values this many times larger or smaller than the saved example's were prepared in another way.
_FAR_INTEGERS, _FAR_FLOATS = 8, 32
#: Test inputs that reach this many times as far as calibration's are clipped, and those that reach this share get few levels.
_CLIPPED, _COARSE = 2, 1 / 8


def calibration_calls(
    sources: Sequence[tuple[str | None, Path]], programs: Mapping[str, Any],
    progress: Callable[[str], None], remarks: list[str],
    tests: Sequence[tuple[str | None, Path]] = (),
) -> Iterator[tuple[str, list[Any]]]:  # fmt: skip
    """Each source is for one method, and they are taken in the order in which they were named."""
    from ..toolchain.samples import as_tensors, with_constants

    named = [(name or next(iter(programs)), path) for name, path in sources]
    if len(programs) > 1 and {name for name, _ in sources} != set(programs):
        wanted = " ".join(f"--calibrate {name}=DATA" for name in programs)
        raise GraphlintError(f"each method needs its inputs, in the order of the calls: {wanted}")
    readers = {name: _Reader(program) for name, program in programs.items()}
    calls = ((name, call) for name, path in named for call in readers[name].calls(path))
    for number, (name, call) in enumerate(calls, 1):
        if number.bit_count() == 1:
            progress(f"calibrating on call {number}")
        yield name, with_constants(next(as_tensors([call], programs[name])), programs[name])
    for name, reader in readers.items():
        remarks += reader.doubts(next(path for method, path in named if method == name))
        remarks += reader.unlike([path for method, path in tests if method in (None, name)])


class _Reader:
    """One method's data, beside the example that it was exported with."""

    def __init__(self, program: Any) -> None:
        from ..toolchain.fx.execution import as_array
        from ..toolchain.fx.reader import mirror_of
        from ..toolchain.fx.seeded import saved_inputs

        graph = mirror_of(program)
        self.nodes = graph.user_inputs
        self.examples = {name: as_array(v) for name, v in (saved_inputs(graph) or {}).items()}
        self.peaks: dict[str, float] = {}
        self.masks: set[str] = set()

    def calls(self, path: Path) -> Iterator[list[Any]]:
        for file in files_in([path]):
            samples = Samples([file], self.nodes)
            for call, types in zip(samples, samples.stored_types()):
                for node, value, stored in zip(self.nodes, call, types):
                    if node.is_float:
                        self._note(file, node.name, value, stored)
                yield call

    def _note(self, file: Path, name: str, value: Any, stored: Any) -> None:
        example = self.examples.get(name, np.zeros(0))
        if np.isinf(value).any() and not _is_mask(value) and np.isfinite(example).all():
            raise GraphlintError(
                f"{file}: holds inf for the input `{name}`, which no scale can cover"
            )
        peak, usual = _peak(value), _peak(example)
        self.masks |= {name} if np.isinf(value).any() else set()
        self.peaks[name] = max(peak, self.peaks.get(name, 0))
        if stored.kind in "iu" and peak > _FAR_INTEGERS * (usual or 1):
            raise GraphlintError(
                f"{file}: holds {stored} values up to {peak:g}, and the model's input `{name}` is a float "
                f"whose saved example lies within {usual:.3g}; preprocess the data as the model "
                "expects, and save it as floats"
            )

    def doubts(self, path: Path) -> Iterator[str]:
        """A saved example may be a dummy, so floats that are unlike it stop nothing."""
        yield from Samples([path], self.nodes).doubts()
        for name, peak in self.peaks.items():
            usual = _peak(self.examples.get(name, np.zeros(0)))
            # Zeros in the example too may be a mask, or a state that is passed in.
            if not peak and name not in self.masks and (usual or self._has_only_zeros()):
                raise GraphlintError(
                    f"{path}: holds only zeros for the input `{name}`, which tell nothing of its range"
                )
            if peak and usual and max(peak / usual, usual / peak) > _FAR_FLOATS:
                yield (
                    f"The calibration data for {name} reaches {peak:.3g}, and the model's saved "
                    f"example {usual:.3g}. Is it preprocessed as the model expects?"
                )

    def unlike(self, tests: Sequence[Path]) -> Iterator[str]:
        """The usual cause of a loss of accuracy on the test inputs."""
        peaks = dict.fromkeys(self.peaks, 0.0)
        for call in Samples(tests, self.nodes):
            own = (
                (node.name, value) for node, value in zip(self.nodes, call) if node.name in peaks
            )
            peaks |= {name: max(peaks[name], _peak(value)) for name, value in own}
        for name, peak in peaks.items():
            if peak and self.peaks[name] and not _COARSE < peak / self.peaks[name] < _CLIPPED:
                yield f"The calibration data for {name} reaches {self.peaks[name]:.3g}, and the test inputs {peak:.3g}."

    def _has_only_zeros(self) -> bool:
        return len(self.peaks) == len(self.nodes) and not any(self.peaks.values())


def _peak(value: Any) -> float:
    return float(np.abs(value[np.isfinite(value)]).max(initial=0))


def _is_mask(value: Any) -> bool:
    return bool(((value == 0) | (value == -np.inf)).all())
