"""Work on a second thread. NumPy, torch and the wait for a child process all let the other one run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
#: After each call of NumPy's, a thread waits this long for one that runs Python.
_TURN_SECONDS = 2e-4


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Future[T]]:
    """The block ends when the work has, unless the user interrupts it."""
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_TURN_SECONDS)
        # The idle threads of a matrix product spin, and take the cores from those that have work.
        stack.enter_context(threadpool_limits(1, "blas"))
        thread = ThreadPoolExecutor(1)
        stack.push(lambda kind, *_: thread.shutdown(wait=kind is not KeyboardInterrupt))
        yield thread.submit(work)
