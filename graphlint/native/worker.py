"""A child process for the native tools. Vela and the reference model can take a process down."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, ClassVar, TypeVar
from weakref import WeakSet

from ..errors import GraphlintError, TimedOut, ToolFailed
from . import memory

TIMEOUT_SECONDS = 900.0
#: The name of a function in `compat/jobs.py`, or a function that the child can import.
Job = str | Callable[..., Any]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Worker:
    """Runs the jobs of `compat/jobs.py` one at a time, and starts again after a crash.

    It is a fresh interpreter: a fork hangs once torch has started its threads, and
    multiprocessing's spawn would run the user's script a second time.
    """

    #: How often any job has run out of time, which says more of the machine than of the job.
    timeouts = 0
    _all: ClassVar[WeakSet[Worker]] = WeakSet()

    def __init__(self, **variables: str) -> None:
        Worker._all.add(self)
        self._variables = variables
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._owner = 0
        self._lock = threading.Lock()
        #: How many processes `each` may use, and those beside this one.
        self.jobs = 1
        self._helpers: list[Worker] = []

    def start(self) -> None:
        if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
            self._owner = os.getpid()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            paths = [path for path in sys.path if isinstance(path, str) and path]
            scripts = Path(__file__).parents[1] / "compat" / "jobs.py", memory.__file__
            launch = (
                "import runpy, sys; sys.path[:] = sys.argv[3:]; "
                "jobs, memory = map(runpy.run_path, sys.argv[1:3]); "
                "jobs['serve'](memory['release_memory'])"
            )
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", launch, *map(str, scripts), *paths],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | self._variables,
            )

    def call(self, job: Job, *args: Any, timeout: float = TIMEOUT_SECONDS) -> tuple[Any, str]:
        """A job's result, and what it printed."""
        with self._lock:
            return self._call(job, args, timeout)

    def each(self, task: Callable[[Worker, Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in the items' order. Each task gets a process to itself while it runs."""
        count = min(self.jobs, len(items))
        if count < 2:
            return [task(self, item) for item in items]
        self._helpers += [Worker(**self._variables) for _ in range(count - 1 - len(self._helpers))]
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in (self, *self._helpers[: count - 1]):
            idle.put(worker)

        def run(item: Item) -> Result:
            try:
                return task(worker := idle.get(), item)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(count) as threads:
            try:
                return list(threads.map(run, items))
            except KeyboardInterrupt:
                threads.shutdown(wait=False, cancel_futures=True)
                self.close_all()
                raise

    def close_all(self) -> None:
        for worker in (self, *self._helpers):
            worker.close()

    def _call(self, job: Job, args: Any, timeout: float) -> tuple[Any, str]:
        self.start()
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump((job, args), process.stdin)
            process.stdin.flush()
            if sys.platform != "win32" and not select.select([process.stdout], [], [], timeout)[0]:
                Worker.timeouts += 1
                raise TimedOut(f"did not finish in {timeout:.0f} s", self._printed())
            succeeded, result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            failure = ToolFailed(_ending(process.wait()), self._printed())
            self.close()
            if process.returncode == -getattr(signal, "SIGKILL", 9):
                raise GraphlintError(
                    f"the child process for {getattr(job, '__name__', job)} was killed; is memory short?"
                ) from None
            raise failure from None
        except BaseException:
            self.close()
            raise
        printed = self._printed()
        if succeeded is None:
            raise GraphlintError(f"this machine cannot run Vela and its tools: {result}")
        if not succeeded:
            raise ToolFailed(result, printed)
        return result, printed

    def _printed(self) -> str:
        assert self._log
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        return text

    def close(self) -> None:
        process, self._process = self._process, None
        if process and self._owner == os.getpid():
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass
        if self._log:
            self._log.close()


@cache
def shared_worker(purpose: str = "tools") -> Worker:
    """One idle process serves guard after guard, since starting it takes longer than most jobs.

    Each purpose has its own, so that native libraries need not get along.
    """
    worker = Worker()
    atexit.register(worker.close_all)
    return worker


def kill_workers() -> None:
    """For a signal handler, so it waits for nothing."""
    for worker in list(Worker._all):
        if worker._process and worker._owner == os.getpid():
            worker._process.kill()


def cores(most: int | None) -> int:
    usable = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0)
    return min(most or len(usable), len(usable))


def _ending(code: int) -> str:
    return f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
