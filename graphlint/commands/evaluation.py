"""A `.pte` or a quantized model against the float one, on data that streams through."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.scoring import Scorer
from ..analysis.tally import Tally
from ..errors import GraphlintError, first_line
from ..ir.mirror import Mirror
from ..native.worker import Worker, cores
from .config import read_text
from .samples import arrays_in
from .simulate import Simulator, interface_of, run_on_floats

Call = Sequence[Any]
#: Makes the calls in order, and gives each with its outputs.
Model = Callable[[Iterable[Call]], Iterator[tuple[Call, Sequence[Any]]]]
#: In a child process: the program that it runs.
_LOADED: list[tuple[Simulator, Mirror]] = []
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_BAR_WIDTH = 24
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def labels_in(path: Path) -> list[int]:
    """From an array, or from text with a class on each line."""
    if path.suffix.lower() in (".npy", ".npz", ".pt", ".pth"):
        values = [value for array in arrays_in(path)[:1] for value in array.whole().ravel()]
        words = [f"{value:g}" if isinstance(value, np.floating) else str(value) for value in values]
    else:
        try:
            lines = read_text(path).splitlines()
        except GraphlintError as error:
            raise GraphlintError(f"{path}: {error}") from error
        words = [w for line in lines for w in line.partition("#")[0].replace(",", " ").split()]
    if odd := next((word for word in words if not word.isdecimal()), None):
        raise GraphlintError(f"{path}: '{odd[:40]}' is not the number of a class")
    return list(map(int, words))


def _laid_out(value: Any, shape: Any, order: Sequence[int]) -> Any:
    """An unsafe fix makes a model's images NHWC, which only their shapes show."""
    is_other = np.ndim(value) == 4 and value.shape != shape == value.transpose(order).shape
    return value.transpose(order) if is_other else value


def _load(program: Path | bytes, method: str) -> None:
    simulator = Simulator(program)
    _LOADED[:] = [(simulator, interface_of(simulator, method))]


def _run(call: Call) -> Sequence[Any] | GraphlintError:
    try:
        simulator, method = _LOADED[0]
        shapes = (node.shape for node in method.user_inputs)
        given = [_laid_out(value, shape, _TO_NHWC) for value, shape in zip(call, shapes)]
        return run_on_floats(simulator, method, [*given, *call[len(given) :]])
    except GraphlintError as error:
        return error


def in_child_processes(program: Path | bytes, method: str, jobs: int | None) -> Model:
    """Each child takes a call in turn, and only a few calls are under way at a time."""

    def model(calls: Iterable[Call]) -> Iterator[tuple[Call, Sequence[Any]]]:
        workers = [Worker(**_ONE_THREAD) for _ in range(cores(jobs))]
        waiting: deque[tuple[Call, Future[Any]]] = deque()

        def oldest() -> tuple[Call, Sequence[Any]]:
            call, answer = waiting.popleft()
            if isinstance(outputs := answer.result()[0], GraphlintError):
                raise outputs
            return call, outputs

        with ExitStack() as stack:
            lanes = [(w, stack.enter_context(ThreadPoolExecutor(1))) for w in workers]
            for worker, lane in lanes:
                stack.callback(worker.close)
                stack.callback(lane.shutdown, cancel_futures=True)
                lane.submit(worker.call, _load, program, method)
            for call, (worker, lane) in zip(calls, cycle(lanes)):
                waiting.append((call, lane.submit(worker.call, _run, call)))
                if len(waiting) > 2 * len(lanes):
                    yield oldest()
            while waiting:
                yield oldest()

    return model


def evaluate(
    original: Callable[[Call], Sequence[Any]], model: Model, calls: Iterable[Call], tally: Tally,
    scorer: Scorer, progress: Callable[[str], None],
) -> None:  # fmt: skip
    total = len(calls) if hasattr(calls, "__len__") else 0  # type: ignore[arg-type]
    for number, (call, got) in enumerate(model(calls), 1):
        try:
            wanted = original(call)
        except (RuntimeError, IndexError) as error:
            raise GraphlintError(f"the float model does not run ({first_line(error)})") from error
        # A `.pte` returns the inputs that it changes before its results.
        got = got[max(len(got) - len(wanted), 0) :]
        got = [_laid_out(value, np.shape(own), _TO_NCHW) for value, own in zip(got, wanted)]
        shapes = [[list(np.shape(value)) for value in side] for side in (got, wanted)]
        if shapes[0] != shapes[1]:
            raise GraphlintError("its outputs are {}, and the float model's {}".format(*shapes))
        tally.add(wanted, got)
        scorer.add(wanted, got)
        done = _BAR_WIDTH * number // max(total, number)
        if total and done != _BAR_WIDTH * (number - 1) // total:
            progress(f"[{'#' * done:<{_BAR_WIDTH}}] {number:,} of {total:,} calls")
