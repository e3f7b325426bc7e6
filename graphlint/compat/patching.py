"""Intercepting a function for every caller, whenever and however they imported it."""

from __future__ import annotations

import importlib
import inspect
import operator
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from ..errors import GraphlintError, ToolFailed

#: Gets the original function, then the call's arguments.
Hook = Callable[..., Any]


_TOOLCHAIN = "torch", "torchao", "executorch", "ethosu", "tosa_serializer"
#: These only hand a call on to the function that they stand in for.
_PASSING_ON = (
    __name__,
    "graphlint.compat.passes",
    "graphlint.compat.speedups",
    "graphlint.compat.lines",
    "graphlint.compat.plain_arguments",
    "contextlib",
)
_UNHOOKED = ContextVar("unhooked", default=False)
#: A copy of each function that is intercepted now, with its own code.
_ORIGINALS: dict[types.FunctionType, types.FunctionType] = {}


def locate(path: str, for_type: type | None = None) -> types.FunctionType | None:
    """The plain function behind `package.module:Class.name`, or None if this release has none."""
    module, _, name = path.partition(":")
    try:
        found = operator.attrgetter(name)(importlib.import_module(module))
        found = inspect.unwrap(found.dispatch(for_type) if for_type else found)
    except (ImportError, AttributeError):
        return None
    # ExecuTorch's logging decorator hides the function in a closure, without `functools.wraps`.
    while isinstance(found, types.FunctionType) and found.__code__.co_freevars == ("func",):
        found = inspect.unwrap(inspect.getclosurevars(found).nonlocals["func"])
    return found if isinstance(found, types.FunctionType) else None


@contextmanager
def intercepted(
    function: types.FunctionType, hook: Hook, on_other_thread: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Swap the function's code, since `from x import f` has copied every name that leads to it.

    The hook serves this thread alone, and replaces any other hook of the function meanwhile.
    """
    saved = function.__code__, function.__defaults__, function.__kwdefaults__
    thread, is_outermost = threading.get_ident(), function not in _ORIGINALS
    if is_outermost:
        _ORIGINALS[function] = types.FunctionType(
            saved[0], function.__globals__, function.__name__, saved[1], function.__closure__
        )
        _ORIGINALS[function].__kwdefaults__ = saved[2]
    original = _ORIGINALS[function]

    def call(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            on_other_thread()
        elif not _UNHOOKED.get():
            return hook(original, *args, **kwargs)
        return original(*args, **kwargs)

    try:
        function.__code__ = _forwarder(len(saved[0].co_freevars)).replace(co_name=function.__name__)
        function.__defaults__, function.__kwdefaults__ = None, {"graphlint_hook": call}
        yield
    finally:
        function.__code__, function.__defaults__, function.__kwdefaults__ = saved
        if is_outermost:
            del _ORIGINALS[function]


def unswapped(function: Any) -> Any:
    """The function as it is without a guard, with its own signature."""
    return _ORIGINALS.get(function, function)


@contextmanager
def unhooked() -> Iterator[None]:
    """For graphlint's own trials, which are no part of the user's lowering."""
    token = _UNHOOKED.set(True)
    try:
        yield
    finally:
        _UNHOOKED.reset(token)


@cache
def _forwarder(free_variables: int) -> types.CodeType:
    """Code that calls the hook. Python insists that it closes over as many cells as the original."""
    cells = "".join(f"cell{index}, " for index in range(free_variables))
    text = (
        f"def outer({cells}):\n"
        "    def forward(*args, graphlint_hook, **kwargs):\n"
        f"        lambda: ({cells})\n"
        "        return graphlint_hook(*args, **kwargs)\n"
    )
    code = compile(text, "<graphlint guard>", "exec")
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return code


def bound(function: Callable[..., Any], args: Any, kwargs: Any) -> inspect.BoundArguments:
    """A call's arguments by name, so that a hook does not depend on a release's argument order."""
    return inspect.signature(function).bind(*args, **kwargs)


def raised_by_toolchain(error: BaseException) -> bool:
    """Whether graphlint's code, where it was last in charge, had called the toolchain."""
    while error.__cause__ and not isinstance(error, GraphlintError | ToolFailed):
        error = error.__cause__
    if isinstance(error, ToolFailed):
        return True
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    modules = [name for name in modules if name not in _PASSING_ON]
    own = [at for at, name in enumerate(modules) if name.startswith("graphlint")]
    called = modules[own[-1] + 1 :] if own else modules
    return not isinstance(error, GraphlintError) and any(
        name.partition(".")[0] in _TOOLCHAIN for name in called
    )
