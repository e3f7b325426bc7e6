"""The tensors of one call of a `.pte`, by the modules of the program that it was lowered from."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ...analysis.quantization import output_grid
from ...errors import Declined
from ...runtime.host import OnNpu
from ...runtime.method import Method
from ..fx.reader import mirror_of
from .comparison import Comparison, Follower
from .programs import Differs, Trace


def by_module(method: Method, inputs: Sequence[Any], source: Any) -> dict[str, Any]:
    """Each module's last quantized tensor, of those that are found among the `.pte`'s."""
    graph, stored = mirror_of(source), list[Any]()
    state = {name: torch.from_numpy(value.copy()) for name, value in method.state.items()}
    with _recording(method, stored):
        stored += [value for _, value in method.intermediates(inputs)]
    integers = (value for value in stored if value.dtype.kind in "iu")
    values = {f"value {i}": torch.from_numpy(value) for i, value in enumerate(integers)}
    call = [torch.as_tensor(value) for value in inputs]
    for at, node in enumerate(graph.user_inputs):
        if (grid := output_grid(graph, node)) and not call[at].is_floating_point():
            call[at] = torch.from_numpy(grid.dequantize(call[at].numpy()))
    floats = {name: value for name, value in state.items() if value.is_floating_point()}
    follower = Follower(
        Comparison(graph, lambda *_: iter(()), is_tosa=True, state=floats, is_last=False), False
    )
    follower.found = found = dict[str, Any]()
    # What was found before the two part is what the user is after.
    with contextlib.suppress(Differs, Declined):
        follower.follow(call, Trace([], values))
    makers = ((graph.operand(graph[name]), value) for name, value in found.items())
    return {(node.source and node.source.module) or node.name: value for node, value in makers}


@contextlib.contextmanager
def _recording(method: Method, stored: list[Any]) -> Iterator[None]:
    executors = [callee.executor for callee in method.delegates if isinstance(callee, OnNpu)]
    for executor in executors:
        executor.stored = stored
    try:
        yield
    finally:
        for executor in executors:
            executor.stored = None
