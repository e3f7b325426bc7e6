"""A `.pte` or a quantized model against the float one, on data that streams through."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.scoring import Scorer
from ..analysis.tally import Parts, Tally
from ..errors import GraphlintError, first_line
from ..formats.interface_record import Port, recorded
from ..ir.call import Call
from ..ir.mirror import Mirror
from ..ir.selection import Outputs, Selection, paired_scores
from ..native.worker import Worker, cores
from .simulate import Simulator, interface_of, run_as_model, with_constants

#: Makes the calls in order, and gives each with its outputs.
Model = Callable[[Iterable[Call]], Iterator[tuple[Call, Outputs]]]
#: In a child process: the program that it runs.
_LOADED: list[tuple[Simulator, Mirror]] = []
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_BAR_WIDTH = 24
_NHWC = 0, 2, 3, 1


def _load(program: Path | bytes, method: str) -> None:
    simulator = Simulator(program)
    _LOADED[:] = [(simulator, interface_of(simulator, method))]


def _run(call: Call) -> Outputs | GraphlintError:
    try:
        simulator, method = _LOADED[0]
        inputs, outputs = recorded(method)
        call = with_constants(simulator, method.name, call)
        pairs = zip(inputs, call, method.user_inputs)
        inputs = [_fitting(port, np.shape(value), node.shape) for port, value, node in pairs]
        got = run_as_model(simulator, method.name, (inputs, outputs), call)
        return Outputs(got, getattr(simulator._method(method.name), "selections", []))
    except GraphlintError as error:
        return error


def _fitting(port: Port, shape: Any, stored: Any) -> Port:
    """A `.pt2` that `check --fix` made NHWC has no record of that, and only its shapes show it."""
    is_nhwc = len(shape) == 4 and shape != stored == tuple(shape[axis] for axis in _NHWC)
    return replace(port, layout=_NHWC) if is_nhwc and not port.layout else port


def in_child_processes(program: Path | bytes, method: str, jobs: int | None) -> Model:
    """Each child takes a call in turn, and only a few calls are under way at a time."""

    def model(calls: Iterable[Call]) -> Iterator[tuple[Call, Outputs]]:
        workers = [Worker(**_ONE_THREAD) for _ in range(cores(jobs))]
        waiting: deque[tuple[Call, Future[Any]]] = deque()

        def oldest() -> tuple[Call, Outputs]:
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
    original: Callable[[Call], Outputs], following: Callable[[Call, Sequence[Selection]], Outputs],
    model: Model, calls: Iterable[Call], tally: Tally, scorer: Scorer,
    progress: Callable[[str], None], parts: Parts,
) -> None:  # fmt: skip
    """`following` is the float model once more, made to pick what the other model picked."""
    total = len(calls) if hasattr(calls, "__len__") else 0  # type: ignore[arg-type]
    for number, (call, (got, selections)) in enumerate(model(calls), 1):
        try:
            wanted = original(call).values
            judged = following(call, selections) if selections else Outputs(wanted, [])
        except (RuntimeError, IndexError) as error:
            raise GraphlintError(f"the float model does not run ({first_line(error)})") from error
        # A `.pte` returns the inputs that it changes before its results.
        got = got[max(len(got) - len(wanted), 0) :]
        got = [
            _fitting(Port(), np.shape(own), np.shape(v)).to_model(v) for v, own in zip(got, wanted)
        ]
        shapes = [[list(np.shape(value)) for value in side] for side in (got, wanted)]
        if shapes[0] != shapes[1]:
            raise GraphlintError("its outputs are {}, and the float model's {}".format(*shapes))
        scores = paired_scores(judged.selections, selections)
        tally.add(judged.values, got, scores=scores, parts=parts)
        scorer.add(wanted, got)
        done = _BAR_WIDTH * number // max(total, number)
        if total and done != _BAR_WIDTH * (number - 1) // total:
            progress(f"[{'#' * done:<{_BAR_WIDTH}}] {number:,} of {total:,} calls")
