"""A program's calls from the user's files, one at a time. Only `.pt` files need torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import extra
from ..errors import GraphlintError
from ..formats.arrays import Stored, stored_arrays
from ..formats.refusal import naming
from ..ir.mirror import Node
from ..ir.sizes import static

_NUMPY, _TORCH = (".npy", ".npz"), (".pt", ".pth")


@dataclass(frozen=True)
class Samples:
    """Files or folders. A file holds one call, or several that are stacked or follow each other.

    Values get the types of the `wanted` nodes, but floats stay for a node that has a scale,
    unless it `quantizes` them.
    """

    paths: Sequence[Path]
    wanted: Sequence[Node]
    quantizes: bool = False

    def __iter__(self) -> Iterator[list[Any]]:
        for file, group, count, shapes in self._groups():
            with naming(file):
                for call in zip(*(s.pieces(shape, count) for s, shape in zip(group, shapes))):
                    yield [_typed(*pair, self.quantizes) for pair in zip(call, self.wanted)]

    def __len__(self) -> int:
        return sum(count for _, _, count, _ in self._groups())

    def _groups(self) -> Iterator[tuple[Path, list[Stored], int, list[Any]]]:
        size = len(self.wanted)
        for file in files_in(self.paths):
            arrays = arrays_in(file, [node.name for node in self.wanted])
            for at in range(0, len(arrays) or 1, size or 1):
                group = arrays[at : at + size]
                splits = [_split(array.shape, node) for array, node in zip(group, self.wanted)]
                counts = {count for count, _ in splits}
                if len(group) != size or len(counts) != 1 or 0 in counts:
                    given = ", ".join(str(list(array.shape)) for array in arrays[:8]) or "nothing"
                    types = ", ".join(node.type for node in self.wanted) or "nothing"
                    hint = "; put all inputs in one .npz" * (len(group) < size)
                    raise GraphlintError(
                        f"{file}: holds {given}, and the model takes {types}{hint}"
                    )
                yield file, group, counts.pop(), [shape for _, shape in splits]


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
        files = sorted(
            f for f in inside if f.suffix.lower() in _NUMPY + _TORCH and f.name[0] != "."
        )
        if named.is_dir() and not files:
            raise GraphlintError(f"{named}: holds no {', '.join(_NUMPY + _TORCH)} file")
        yield from files or [named]


def arrays_in(file: Path, names: Sequence[str] = ()) -> list[Stored]:
    """In the order of `names` if the file has just these, and else in its own."""
    loaded: Any
    if file.suffix.lower() in _TORCH:
        extra.require(f"{file}: reading it", extra.TORCH)
        from ..toolchain.samples import tensors_in

        loaded = tensors_in(file)
    else:
        loaded = stored_arrays(file)
    if isinstance(loaded, Mapping):
        loaded = [loaded[name] for name in (names if set(loaded) == set(names) else loaded)]
    return list(loaded)


def _split(sizes: Sequence[int], node: Node) -> tuple[int, Sequence[int]]:
    """How many calls an array holds, and the shape of each."""
    shape = node.shape or ()

    def fits(sizes: Sequence[int], wanted: Sequence[Any]) -> bool:
        return len(sizes) == len(wanted) and all(
            a == b or not isinstance(b, int) or (node.marks.dynamic and a < b)
            for a, b in zip(sizes, wanted)
        )

    if fits(sizes, shape):
        return 1, sizes
    if sizes and fits(sizes[1:], shape):
        return sizes[0], sizes[1:]
    batch = shape[0] if sizes and shape and fits(sizes[1:], shape[1:]) else None
    if isinstance(batch, int) and batch > 0 and sizes[0] % batch == 0:
        return sizes[0] // batch, (batch, *sizes[1:])
    return 0, ()


def _typed(array: Any, node: Node, quantizes: bool) -> Any:
    is_float = array.dtype.kind == "f"
    if is_float and (grid := node.marks.grid) and not node.is_float:
        return grid.quantize(array) if quantizes else array
    if node.dtype in (None, "bfloat16"):
        return array
    if is_float and (not node.is_float or np.isnan(array).any()):
        raise GraphlintError(f"holds floats or NaN, where the model takes {node.type}")
    typed = array.astype(node.dtype, copy=False)
    if not node.is_float and (typed != array).any():
        raise GraphlintError(f"holds values beyond the range of {node.type}, which the model takes")
    return typed
