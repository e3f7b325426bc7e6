"""What a long run is doing: its step, and how far that has come."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_CURRENT: ContextVar[Status | None] = ContextVar("status", default=None)


class Status:
    """It is called with each step. `show` gets a line every so many `seconds`, while it is open."""

    def __init__(self, show: Callable[[str], None], seconds: float) -> None:
        self.show, self.seconds = show, seconds
        self.step = self.detail = ""
        #: What is being counted, how far that has come, and how far it goes.
        self.counter: tuple[str, int, int] | None = None
        self._started = time.monotonic()

    def __call__(self, step: str) -> None:
        self.step, self.detail = step, ""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def __str__(self) -> str:
        more = "{} {:,} of {:,}".format(*counter) if (counter := self.counter) else self.detail
        return f"[{self.elapsed:4.0f} s] {self.step}" + f": {more}" * bool(more)

    @contextmanager
    def opened(self) -> Iterator[None]:
        def tick() -> None:
            while not is_over.wait(self.seconds):
                if self.step:
                    self.show(str(self))

        is_over, outer = threading.Event(), _CURRENT.set(self)
        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            clock.join()
            _CURRENT.reset(outer)


def detail(text: str) -> None:
    if status := _CURRENT.get():
        status.detail = text


def counted(items: Sequence[T], noun: str) -> Iterator[T]:
    """Of loops inside each other, the outermost one is shown."""
    status = _CURRENT.get()
    if not status or status.counter:
        yield from items
        return
    try:
        for number, item in enumerate(items, 1):
            status.counter = noun, number, len(items)
            yield item
    finally:
        status.counter = None
