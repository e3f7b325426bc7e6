"""A program's inputs from the user's files. Nothing but arrays and tensors is unpickled."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..errors import GraphlintError, first_line
from ..formats.arrays import read_arrays
from ..ir.mirror import Node
from .fx.reader import mirror_of

_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def calls_in(paths: Sequence[Path], program: Any) -> Iterator[list[Any]]:
    """Each call's tensors, in the program's order. A file holds one call, or several stacked."""
    wanted = mirror_of(program).user_inputs
    for named in paths:
        files = [named]
        if named.is_dir():
            files = sorted(
                f for f in named.iterdir() if f.suffix.lower() in _SUFFIXES and f.name[0] != "."
            )
        if not files:
            raise GraphlintError(f"{named}: holds no {', '.join(_SUFFIXES)} file")
        for file in files:
            yield from _calls(file, _read(file), wanted)


def with_constants(call: Sequence[Any], program: Any) -> list[Any]:
    """A call's tensors among the inputs that the export has fixed."""
    tensors = iter(call)
    specs = [
        spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"
    ]
    return [
        arg.value if type(arg).__name__ == "ConstantArgument" else next(tensors) for arg in specs
    ]


def _read(path: Path) -> Any:
    if path.suffix.lower() in _SUFFIXES[:2]:
        return read_arrays(path)
    try:
        return torch.load(path, weights_only=True)
    except Exception as error:
        raise GraphlintError(f"{path}: cannot be read ({first_line(error)})") from error


def _calls(path: Path, loaded: Any, wanted: Sequence[Node]) -> Iterator[list[Any]]:
    if isinstance(loaded, Mapping) and set(loaded) == {node.name for node in wanted}:
        loaded = [loaded[node.name] for node in wanted]
    try:
        tensors = [torch.as_tensor(value) for value in torch.utils._pytree.tree_leaves(loaded)]
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphlintError(f"{path}: holds something else than arrays of numbers") from error
    count = len(wanted)
    groups = [tensors[at : at + count] for at in range(0, len(tensors), count or 1)]
    for group in groups or [[]]:
        parts = [_split(tensor, node) for tensor, node in zip(group, wanted)]
        if len(group) != count or len({len(part) for part in parts}) != 1 or not parts[0]:
            given = ", ".join(str(list(tensor.shape)) for tensor in tensors[:8]) or "nothing"
            hint = "; put all inputs in one .npz" * (len(group) < count)
            raise GraphlintError(
                f"{path}: holds {given}, and the model takes {', '.join(n.type for n in wanted)}{hint}"
            )
        for tensor, node in zip(group, wanted):
            if tensor.is_floating_point() and (not node.is_float or tensor.isnan().any()):
                raise GraphlintError(
                    f"{path}: holds floats or NaN, where the model takes {node.type}"
                )
        for call in zip(*parts):
            yield [
                t.to(getattr(torch, node.dtype or "")).contiguous() for t, node in zip(call, wanted)
            ]


def _split(tensor: torch.Tensor, node: Node) -> Sequence[torch.Tensor]:
    shape = node.shape or ()

    def fits(sizes: Sequence[int], wanted: Sequence[Any]) -> bool:
        return len(sizes) == len(wanted) and all(
            a == b or not isinstance(b, int) for a, b in zip(sizes, wanted)
        )

    if fits(tensor.shape, shape):
        return [tensor]
    if fits(tensor.shape[1:], shape):
        return tensor.unbind()
    batch = shape[0] if tensor.dim() and shape and fits(tensor.shape[1:], shape[1:]) else None
    is_whole = isinstance(batch, int) and len(tensor) > 0 and len(tensor) % batch == 0
    return tensor.split(batch) if is_whole else []


def arrays_of(values: Any) -> list[Any]:
    leaves = torch.utils._pytree.tree_leaves(values)
    return [v.detach().numpy().copy() if isinstance(v, torch.Tensor) else v for v in leaves]


def results_of(model: Any, calls: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    """A copy's outputs on consecutive calls, so that the model and the inputs stay as they are."""
    is_program = isinstance(model, torch.export.ExportedProgram)
    module = copy.deepcopy(model.module() if is_program else model)
    with torch.no_grad():
        return [arrays_of(module(*copy.deepcopy(call))) for call in calls]
