"""Ending with all child processes. By default a terminated process leaves its children running."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _end_children() -> None:
    """Neither module is imported by a command that starts no child, and one may be half imported."""
    getattr(sys.modules.get("graphlint.native.worker"), "kill_workers", list)()
    for child in getattr(sys.modules.get("multiprocessing"), "active_children", list)():
        child.terminate()


def _end(number: int, _frame: Any = None) -> None:
    _end_children()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


@contextmanager
def ending_with_children() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, _end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def end_with_parent() -> None:
    """For a process of a pool, which would wait for work for ever if its parent were killed."""
    from multiprocessing import parent_process

    def watch(parent: Any) -> None:
        parent.join()
        # A signal's handler would have to wait for the main thread.
        _end_children()
        os._exit(1)

    signal.signal(signal.SIGTERM, _end)
    threading.Thread(target=watch, args=[parent_process()], daemon=True).start()
