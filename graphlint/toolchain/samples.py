"""Calls between numpy and torch. Nothing but tensors is unpickled."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram

from ..compat.internals import tree_leaves
from ..errors import GraphlintError, first_line
from ..formats.arrays import Stored
from ..ir.selection import Outputs, Selection
from .accuracy.selections import Selecting, makes_selections
from .fx.execution import Runner, as_array
from .fx.reader import mirror_of


def as_tensors(calls: Iterable[Sequence[Any]], program: Any) -> Iterator[list[Any]]:
    """Arrays as an exported program takes them."""
    wanted = mirror_of(program).user_inputs
    for call in calls:
        pairs = zip(map(torch.as_tensor, call), wanted)
        yield [t.to(getattr(torch, node.dtype)) if node.dtype else t.item() for t, node in pairs]


def with_constants(call: Sequence[Any], program: Any) -> list[Any]:
    """A call's tensors among the inputs that the export has fixed."""
    tensors = iter(call)
    specs = [
        spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"
    ]
    return [
        arg.value if type(arg).__name__ == "ConstantArgument" else next(tensors) for arg in specs
    ]


def tensors_in(path: Path) -> dict[str, Stored]:
    """By their paths through dictionaries and lists, such as `0_left`. Text is passed over."""
    try:
        loaded = torch.load(path, weights_only=True, map_location="cpu")
    except pickle.UnpicklingError as error:
        raise GraphlintError(
            f"{path}: holds other objects than tensors, or is damaged; save arrays with np.savez"
        ) from error
    except Exception as error:
        raise GraphlintError(f"{path}: cannot be read ({first_line(error)})") from error
    try:
        return {
            "_".join(keys): Stored.of(as_array(torch.as_tensor(leaf)))
            for keys, leaf in _leaves(loaded, ())
            if not isinstance(leaf, str | None)
        }
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphlintError(f"{path}: holds something other than arrays of numbers") from error


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list | tuple) and not (
        value and all(type(v) in (int, float) for v in value)
    ):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, (*keys, str(key)))
    else:
        yield keys, value


def arrays_of(values: Any) -> list[Any]:
    leaves = tree_leaves(values)
    return [v.detach().numpy().copy() if isinstance(v, torch.Tensor) else v for v in leaves]


def results_of(model: Any, calls: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    """A copy's outputs on consecutive calls, so that the model and the inputs stay as they are."""
    is_program = isinstance(model, torch.export.ExportedProgram)
    module = copy.deepcopy(model.module() if is_program else model)
    with torch.no_grad():
        return [arrays_of(module(*copy.deepcopy(call))) for call in calls]


def calls_of(inputs: Iterable[Any]) -> Iterable[list[Any]]:
    """The user's calls, each a tensor, an array or a tuple of those. A stream stays one."""
    calls = map(arrays_of, inputs)
    return list(calls) if isinstance(inputs, list | tuple) else calls


def flat_calls(inputs: Iterable[Any]) -> list[list[Any]]:
    """The same, as tensors."""
    calls = calls_of(inputs)
    return [[torch.tensor(v) if isinstance(v, np.ndarray) else v for v in call] for call in calls]


def as_function(model: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """A module or an exported program from arrays to arrays, with state of its own."""
    if isinstance(model, torch.export.ExportedProgram):
        runner = Runner(mirror_of(model))
        return lambda call: arrays_of(runner.outputs(*as_tensors([call], model)))
    module = torch.no_grad()(copy.deepcopy(model).__call__)
    return lambda call: arrays_of(module(*map(torch.tensor, call)))


def as_chooser(model: Any) -> Callable[..., Outputs]:
    """As `as_function`, with the selections that it makes, or that it is told to make."""
    made = cache(lambda: as_function(model))
    graph = mirror_of(model) if isinstance(model, ExportedProgram | fx.GraphModule) else None

    def run(call: Sequence[Any], leader: Sequence[Selection] | None = None) -> Outputs:
        function, selecting = made(), Selecting(leader)
        with selecting if leader or (graph and makes_selections(graph)) else nullcontext():
            return Outputs(function(call), selecting.made)

    return run
