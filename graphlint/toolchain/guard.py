"""The guard: it hands each of the script's calls to the pipeline."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from ..compat import hooks
from ..compat.patching import Hook, bound
from ..errors import GraphlintError
from ..progress import Status
from ..rules import Event
from .driver.session import Session
from .pipeline import Pipeline

_ACTIVE = threading.Lock()
_OTHER_THREADS = {"other threads": "a guard covers only the thread that opened it"}


@contextmanager
def opened(session: Session) -> Iterator[Pipeline]:
    """Steps patch the toolchain, so a process has one pipeline at a time."""
    if not _ACTIVE.acquire(blocking=False):
        raise GraphlintError(
            "a graphlint guard is active already; guards cannot be nested or run in parallel"
        )
    with ExitStack() as stack:
        stack.callback(_ACTIVE.release)
        stack.enter_context((pipeline := Pipeline(session)).running())
        yield pipeline


@contextmanager
def guarding(session: Session) -> Iterator[None]:
    with opened(session) as pipeline:
        calls: dict[hooks.Hooked, Hook] = {
            hooks.PREPARE: partial(pipeline.prepare, Event.QUANTIZING),
            hooks.PREPARE_QAT: partial(pipeline.prepare, Event.TRAINING),
            hooks.CONVERT: pipeline.convert,
            hooks.TO_EVAL: pipeline.switch_mode,
            hooks.TO_TRAIN: pipeline.switch_mode,
            hooks.TO_EDGE: pipeline.to_edge,
            hooks.TO_EDGE_AND_LOWER: pipeline.to_edge_transform_and_lower,
            hooks.TRANSFORM: pipeline.transform,
            hooks.TO_BACKEND: pipeline.to_backend,
            hooks.PROGRAM_TO_BACKEND: pipeline.to_backend,
            hooks.WHOLE_TO_BACKEND: pipeline.compile_whole,
            hooks.TO_EXECUTORCH: pipeline.to_executorch,
        }
        entries = {hooked: partial(_enter, pipeline, call) for hooked, call in calls.items()}
        with hooks.installed(entries, partial(pipeline.note_unchecked, _OTHER_THREADS)):
            yield


def _enter(
    pipeline: Pipeline, call: Hook, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if pipeline.is_busy:
        return original(*args, **kwargs)
    # Wrong arguments are the script's own TypeError.
    bound(original, args, kwargs)
    status = pipeline.session.status
    with status.opened() if isinstance(status, Status) else nullcontext():
        return call(original, *args, **kwargs)
