"""Speedups of the stock toolchain while a guard is open, which skip needless work. No byte of a `.pte` changes.

Each shortcut rests on how one release is written, so other releases get none.
"""

from __future__ import annotations

import functools
import gc
import inspect
import threading
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .plain_arguments import pass_shortcuts

_KNOWN = {"executorch": "1.6.0", "torch": "2.15.0"}
_PER_TENSOR = "quantize_per_tensor.default", "dequantize_per_tensor.default"
_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.memory_format, torch.layout)


@functools.cache
def is_known_release() -> bool:
    return all(version(name).partition("+")[0] == known for name, known in _KNOWN.items())


@contextmanager
def speedups_on() -> Iterator[None]:
    with ExitStack() as stack:
        # Graphs are many small objects that all live on, so frequent collections only cost time.
        # The rare ones must then reach the older generations, where each pass leaves a dead graph.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(max(gc.get_threshold()[0], 200_000), 1, 1)
        if is_known_release():
            for owner, name, quick in _shortcuts():
                stack.enter_context(patch.object(owner, name, quick))
        yield


def _shortcuts() -> Iterator[tuple[Any, str, Any]]:
    from torchao.quantization.pt2e import HistogramObserver

    # For every decomposition, torch lists all its C++ operators anew,
    utils = import_module("torch._export.utils")
    yield utils, "_materialize_cpp_cia_ops", _once(utils._materialize_cpp_cia_ops)
    # and evaluates one annotation for each of them. Only `typing` remembers the result.
    yield torch._ops, "Callable", typing.Callable

    # Fake results are cached by their arguments, and each quantize has a scale of its own.
    dispatch = FakeTensorMode._cached_dispatch_impl

    def on_any_scale(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(mode, operator, types, _without_scale(operator, args), kwargs)

    yield FakeTensorMode, "_cached_dispatch_impl", on_any_scale

    # The observer's search reads a running sum entry by entry, which NumPy does far sooner.
    search = HistogramObserver._non_linear_param_search
    sums = SimpleNamespace(
        sum=torch.sum, cumsum=lambda *a, **k: torch.cumsum(*a, **k).numpy(force=True)
    )
    quick = FunctionType(search.__code__, search.__globals__ | {"torch": sums})
    yield HistogramObserver, "_non_linear_param_search", quick


def _without_scale(operator: Any, args: Any) -> Any:
    """No shape or type depends on it. A fake tensor that knows its values would compute with it."""
    if getattr(operator, "__name__", "").rpartition("quantized_decomposed.")[2] not in _PER_TENSOR:
        return args
    is_plain = len(args) > 2 and _is_plain_fake(args[0]) and args[0].real_tensor is None
    return (args[0], 1.0, 0, *args[3:]) if is_plain else args


@functools.cache
def _once(function: Callable[[], Any]) -> Callable[[], Any]:
    return functools.cache(function)


@contextmanager
def retracing() -> Iterator[None]:
    """For steps that trace a graph again and again, and seldom call the modules that they make."""
    from executorch.exir.dialects.edge._ops import EdgeOpOverload

    if not is_known_release():
        yield
        return
    thread, results = threading.get_ident(), dict[Any, Any]()
    recompile, call = map(inspect.unwrap, (fx.GraphModule.recompile, EdgeOpOverload.__call__))

    @functools.wraps(recompile)
    def later(module: fx.GraphModule) -> Any:
        is_plain = type(module.graph._codegen) is fx.graph.CodeGen
        can_wait = is_plain and threading.get_ident() == thread
        return _Uncompiled(module, recompile) if can_wait else recompile(module)

    @functools.wraps(call)
    def remembered(operator: Any, *args: Any, **kwargs: Any) -> Any:
        fakes: list[FakeTensor] = []
        # Any mode but the fake one, such as a tracer's, must see every call.
        modes = *_get_current_dispatch_mode_stack(), *filter(None, [get_proxy_mode()])
        if threading.get_ident() != thread or any(
            type(mode) is not FakeTensorMode for mode in modes
        ):
            return call(operator, *args, **kwargs)
        try:
            key = (
                operator,
                _outline(_without_scale(operator, args), fakes),
                _outline(list(kwargs.items()), fakes),
            )
        except _Unsure:
            return call(operator, *args, **kwargs)
        if fakes and (known := results.get(key)):
            with torch._C._DisableTorchDispatch():
                empty = torch.empty_strided(known[0], known[1], dtype=known[2], device="meta")
            return FakeTensor(fakes[0].fake_mode, empty, fakes[0].fake_device)
        result = call(operator, *args, **kwargs)
        if _is_plain_fake(result) and not any(torch._C._is_alias_of(result, f) for f in fakes):
            results[key] = result.shape, result.stride(), result.dtype
        return result

    with ExitStack() as stack:
        stack.enter_context(patch.object(fx.GraphModule, "recompile", later))
        stack.enter_context(patch.object(EdgeOpOverload, "__call__", remembered))
        for owner, name, quick in pass_shortcuts():
            stack.enter_context(patch.object(owner, name, quick))
        yield


def compile_now(module: Any) -> None:
    """What the user gets back must not hold a stand-in."""
    for part in module.modules():
        if isinstance(vars(type(part)).get("_code"), _CodeOnDemand):
            del type(part)._code
            part.recompile()


class _Uncompiled:
    """Stands for a module's Python code, which is generated if anything ever asks for it."""

    def __init__(self, module: fx.GraphModule, recompile: Callable[[Any], Any]) -> None:
        self._compile = functools.partial(recompile, module)

        def forward(own: Any, *args: Any, **kwargs: Any) -> Any:
            recompile(own)
            return own.forward(*args, **kwargs)

        # Each module has a class of its own.
        kind: Any = type(module)
        vars(module).pop("_code", None)
        kind.forward, kind._code = forward, _CodeOnDemand(recompile)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compile(), name)


class _CodeOnDemand:
    def __init__(self, recompile: Callable[[Any], Any]) -> None:
        self.recompile = recompile

    def __get__(self, module: Any, _: Any = None) -> Any:
        return self if module is None else self.recompile(module).src


class _Unsure(Exception):
    pass


def _is_plain_fake(value: Any) -> bool:
    """One whose shape, strides and type are all that there is to it."""
    return (
        type(value) is FakeTensor
        and value.constant is None
        and not value._has_symbolic_sizes_strides
        and not value.requires_grad
        and not value.storage_offset()
    )


def _outline(value: Any, fakes: list[FakeTensor]) -> Any:
    if isinstance(value, _PLAIN):
        return type(value), value
    if isinstance(value, list | tuple):
        return tuple([_outline(item, fakes) for item in value])
    if not _is_plain_fake(value):
        raise _Unsure
    fakes.append(value)
    return value.shape, value.stride(), value.dtype
