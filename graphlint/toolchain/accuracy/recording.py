"""Every call that calibration makes. What does not fit in memory waits in a temporary file."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import torch

from ...ir.mirror import Mirror

_IN_MEMORY_BYTES = 128 * 2**20
#: Training makes too many calls to keep, and its last ones stand for them.
_TRAINING_CALLS = 32
#: A model is measured on as many calls as make this many values, within the bounds below.
_VALUES, _FEWEST, _MOST = 3 * 10**7, 8, 256
_VALUES_PER_OPERATOR = 4000
_SERIALS = count()


class RecordedCall(list[Any]):
    """A call's inputs. `state` is set where something else has changed that since the call before."""

    state: Mapping[str, torch.Tensor] | None = None
    #: Its place among the calls of all methods.
    serial = 0

    def only(self, kept: Sequence[bool]) -> RecordedCall:
        call = RecordedCall(value for value, is_kept in zip(self, kept) if is_kept)
        vars(call).update(vars(self))
        return call


class Recording:
    def __init__(self, is_training: bool = False) -> None:
        self.is_training = is_training
        self._calls: list[RecordedCall | int] = []
        self._bytes = 0
        self._file: Any = None

    def append(self, inputs: Sequence[Any], state: Mapping[str, torch.Tensor] | None) -> None:
        call = RecordedCall(inputs)
        call.state, call.serial = state, next(_SERIALS)
        held = (*call, *(state or {}).values())
        self._bytes += sum(value.nbytes for value in held if isinstance(value, torch.Tensor))
        if self.is_training:
            self._calls = [*self._calls[1 - _TRAINING_CALLS :], call]
        elif self._bytes <= _IN_MEMORY_BYTES:
            self._calls.append(call)
        else:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._calls.append(self._file.seek(0, 2))
            pickle.dump(call, self._file)

    def __len__(self) -> int:
        return len(self._calls)

    def __getitem__(self, index: int) -> RecordedCall:
        if isinstance(call := self._calls[index], RecordedCall):
            return call
        self._file.seek(call)
        spooled: RecordedCall = pickle.load(self._file)
        return spooled

    def __iter__(self) -> Iterator[RecordedCall]:
        return map(self.__getitem__, range(len(self)))


def spread(total: int, most: int) -> list[int]:
    """Evenly spaced indices, with the first and the last among them."""
    taken = min(total, most)
    return [round(i * (total - 1) / max(taken - 1, 1)) for i in range(taken)]


def calls_to_measure(mirror: Mirror, has_goal: bool) -> int:
    sizes = (node.elements for node in mirror.nodes if node.inputs)
    values = sum(_VALUES_PER_OPERATOR + (size if isinstance(size, int) else 0) for size in sizes)
    return min(max(_VALUES // max(values, 1), _FEWEST), _MOST) * (4 if has_goal else 1)
