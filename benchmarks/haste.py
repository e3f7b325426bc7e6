"""Takes idle work out of torch and torchao for the tests and the seeded runs. No result changes."""

from __future__ import annotations

import functools
import importlib
import typing
from types import FunctionType, SimpleNamespace
from typing import Any


@functools.cache
def hurry() -> None:
    import torch
    from torchao.quantization.pt2e import HistogramObserver

    torch.set_num_threads(1)
    # For every decomposition, torch lists all its C++ operators anew,
    utils: Any = importlib.import_module("torch._export.utils")
    utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)
    # and evaluates one annotation for each of them. Only `typing` remembers the result.
    torch._ops.Callable = typing.Callable

    # The observer's search reads a running sum entry by entry, which NumPy does far sooner.
    search = HistogramObserver._non_linear_param_search
    sums = SimpleNamespace(sum=torch.sum, cumsum=lambda *a, **k: torch.cumsum(*a, **k).numpy())
    quick = FunctionType(search.__code__, search.__globals__ | {"torch": sums})
    HistogramObserver._non_linear_param_search = functools.wraps(search)(quick)
