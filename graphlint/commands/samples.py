"""The one reader of the user's sample data: calls, expected outputs and labels.

It reads a call at a time. Only `.pt` files need torch.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import extra
from ..errors import GraphlintError
from ..formats.arrays import Stored, stored_arrays
from ..formats.interface_record import Port
from ..formats.refusal import naming
from ..ir.mirror import Node
from ..ir.sizes import static

_NUMPY, _TORCH = (".npy", ".npz"), (".pt", ".pth")
ARRAY_SUFFIXES = _NUMPY + _TORCH
#: What a data set calls its labels, which lie beside the inputs in one file.
LABEL_NAMES = ("y", "label", "labels", "target", "targets")


class _Group(NamedTuple):
    """One array for each input. Each holds `calls` pieces, of the shape in `shapes`."""

    file: Path
    arrays: Sequence[Stored]
    calls: int
    shapes: list[Sequence[int]]
    is_raw: bool


@dataclass(frozen=True)
class Samples:
    """Files or folders. A file holds one call, or several that are stacked or follow each other.

    Values get the types of the `wanted` nodes, but floats stay for a node that has a scale.
    Where a fix gave a node another layout, data in the source model's layout is preferred.
    """

    paths: Sequence[Path]
    wanted: Sequence[Node]
    #: Expected outputs are compared as they are stored, NaN included.
    converts: bool = True

    def __iter__(self) -> Iterator[list[Any]]:
        return (call for call, _ in self.with_layouts())

    def with_layouts(self) -> Iterator[tuple[list[Any], bool]]:
        """Each call, and whether it is in the compiled file's layout rather than the model's."""
        for file, arrays, count, shapes, is_raw in self._groups():
            with naming(file):
                for call in zip(*(s.pieces(shape, count) for s, shape in zip(arrays, shapes))):
                    yield list(map(_typed, call, self.wanted) if self.converts else call), is_raw

    def __len__(self) -> int:
        return sum(group.calls for group in self._groups())

    def stored_types(self) -> Iterator[list[Any]]:
        """For each call, the types that its values have in the file."""
        return ([a.dtype for a in g.arrays] for g in self._groups() for _ in range(g.calls))

    def fit(self) -> bool:
        """Whether all files can be read, and have the wanted shapes."""
        try:
            return len(self) > 0
        except GraphlintError:
            return False

    def as_compiled(self) -> Iterator[list[Any]]:
        """The calls in the layouts and types that a compiled file takes."""
        for call, is_raw in self.with_layouts():
            yield [Port.of(node, is_raw).to_file(value) for node, value in zip(self.wanted, call)]

    def _groups(self) -> Iterator[_Group]:
        size = len(self.wanted)
        for file in files_in(self.paths):
            arrays = arrays_in(file, [node.marks.name or node.name for node in self.wanted])
            for at in range(0, len(arrays) or 1, size or 1):
                own = arrays[at : at + size]
                if group := self._fitted(file, own, False) or self._fitted(file, own, True):
                    yield group
                    continue
                given = ", ".join(str(list(array.shape)) for array in arrays[:8]) or "nothing"
                types = ", ".join(f"{n.dtype}{list(source_shape(n))}" for n in self.wanted)
                hint = "; put them all in one .npz" * (0 < len(own) < size)
                verb = "takes" if self.converts else "gives"
                raise GraphlintError(
                    f"{file}: holds {given}, and the model {verb} {types or 'nothing'}{hint}"
                )

    def _fitted(self, file: Path, arrays: Sequence[Stored], is_raw: bool) -> _Group | None:
        pairs = list(zip(arrays, self.wanted))
        # Integers where the model had floats are what the firmware passes.
        if not is_raw and any(n.marks.grid and a.dtype.kind != "f" for a, n in pairs):
            return None
        splits = [
            _split(a.shape, (n.shape or ()) if is_raw else source_shape(n), n.marks.dynamic)
            for a, n in pairs
        ]
        counts = {count for count, _ in splits}
        if len(arrays) != len(self.wanted) or len(counts) != 1 or 0 in counts:
            return None
        return _Group(file, arrays, counts.pop(), [shape for _, shape in splits], is_raw)


def source_shape(node: Node) -> tuple[Any, ...]:
    """The shape that a compiled file's input or output has in the source model."""
    shape, layout = node.shape or (), node.marks.layout
    return tuple(shape[axis] for axis in np.argsort(layout)) if layout else shape


def seeded_calls(nodes: Sequence[Node], count: int, like: Sequence[Any] = ()) -> list[list[Any]]:
    """Wide integers may be indices or shapes, so they are those of the call `like`, or 0."""
    random = np.random.default_rng(0)

    def drawn(at: int, node: Node) -> Any:
        shape = static(node.shape) or ()
        if node.dtype in ("int8", "uint8", "int16"):
            limits = np.iinfo(node.dtype)
            return random.integers(limits.min, limits.max + 1, shape).astype(node.dtype)
        if like and not node.is_float:
            return like[at]
        return np.asarray(random.normal(size=shape) * node.is_float, node.dtype or "int64")

    return [[drawn(*pair) for pair in enumerate(nodes)] for _ in range(count)]


def files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for named in paths:
        inside = named.iterdir() if named.is_dir() else ()
        files = [f for f in inside if f.suffix.lower() in ARRAY_SUFFIXES and f.name[0] != "."]
        if named.is_dir() and not files:
            raise GraphlintError(f"{named}: holds no {', '.join(ARRAY_SUFFIXES)} file")
        yield from sorted(files, key=lambda file: _by_number(file.name)) or [named]


def _by_number(name: str) -> tuple[list[Any], str]:
    """A key that puts `frame2` before `frame10`."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def named_arrays(file: Path) -> dict[str, Stored]:
    if file.suffix.lower() not in _TORCH:
        return stored_arrays(file)
    extra.require(f"{file}: reading it", extra.TORCH)
    from ..toolchain.samples import tensors_in

    return tensors_in(file)


def arrays_in(file: Path, names: Sequence[str]) -> list[Stored]:
    """Those with these `names` if the file has them all, and else its own in their order."""
    stored = named_arrays(file)
    # torch.export writes a parameter's name in lower case.
    names, lowered = [name.lower() for name in names], {key.lower(): key for key in stored}
    if names and lowered.keys() >= set(names):
        return [stored[name if name in stored else lowered[name]] for name in names]
    keys = [key for key in stored if key.lower() not in set(LABEL_NAMES) - set(names)]
    keys = keys if len(keys) >= len(names) else list(stored)
    with naming(file):
        _require_in_place(keys, names)
    return [stored[key] for key in keys]


def _require_in_place(keys: Sequence[str], names: Sequence[str]) -> None:
    """Arrays are about to be bound by position, which must not contradict a name."""
    for at, key in enumerate(keys if len(keys) >= len(names) else ()):
        if key.lower() in names and names[at % len(names)] != key.lower():
            raise GraphlintError(
                f"its arrays are named {', '.join(keys[:8])}, and the model's {', '.join(names)}"
            )


def _split(sizes: Sequence[int], shape: Sequence[Any], is_bound: bool) -> tuple[int, Sequence[int]]:
    """How many calls an array holds, and the shape of each."""

    def fits(sizes: Sequence[int], wanted: Sequence[Any]) -> bool:
        return len(sizes) == len(wanted) and all(
            a == b or not isinstance(b, int) or (is_bound and a < b) for a, b in zip(sizes, wanted)
        )

    if fits(sizes, shape):
        return 1, sizes
    if sizes and fits(sizes[1:], shape):
        return sizes[0], sizes[1:]
    batch = shape[0] if sizes and shape and fits(sizes[1:], shape[1:]) else None
    if isinstance(batch, int) and batch > 0 and sizes[0] % batch == 0:
        return sizes[0] // batch, (batch, *sizes[1:])
    if fits((1, *sizes), shape):
        return 1, (1, *sizes)
    return 0, ()


def _typed(array: Any, node: Node) -> Any:
    is_float = array.dtype.kind == "f"
    if is_float and np.isnan(array).any():
        raise GraphlintError(f"holds NaN for the input {node.marks.name or node.name}")
    if node.dtype in (None, "bfloat16") or (is_float and node.marks.grid):
        return array
    if is_float and not node.is_float:
        raise GraphlintError(f"holds floats, where the model takes {node.type}")
    typed = array.astype(node.dtype, copy=False)
    if not node.is_float and (typed != array).any():
        raise GraphlintError(f"holds values beyond the range of {node.type}, which the model takes")
    return typed
