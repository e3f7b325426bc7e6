"""Ending with all child processes. By default a terminated process leaves its children running."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _end(number: int, _frame: Any = None) -> None:
    # Neither module is imported by a command that starts no child.
    if workers := sys.modules.get("graphlint.native.worker"):
        workers.kill_workers()
    if pools := sys.modules.get("multiprocessing"):
        for child in pools.active_children():
            child.terminate()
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
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, _end)
    threading.Thread(target=watch, args=[parent_process()], daemon=True).start()
