"""TFLite Micro's interpreter, in a child process since it aborts on what it does not expect."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from ..errors import NotSimulated, ToolFailed
from ..formats.tflite import Subgraph, subgraphs_of
from ..integers.primitives import Array
from ..native.worker import shared_worker


class Interpreter:
    """Its variables last from call to call."""

    def __init__(self, model: bytes) -> None:
        self.model, self.key, graphs = model, uuid.uuid4().bytes, subgraphs_of(model)
        self.graph = graphs[0]
        # Kernels take scratch of their own, such as 64-bit sums for a transposed convolution.
        self.arena = 2**18 + 5 * sum(t.size for g in graphs for t in g.tensors if not t.contents)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        job = self.arena, list(inputs), len(self.graph.outputs)
        outputs = _call("interpret", self.key, None, *job)
        outputs = _call("interpret", self.key, self.model, *job) if outputs is None else outputs
        shapes = (self.graph.tensors[index].shape for index in self.graph.outputs)
        return [output.reshape(shape) for output, shape in zip(outputs, shapes)]


def ends_of(graph: Subgraph, span: range) -> tuple[list[int], list[int]]:
    """The tensors that some operators take from those before them, and give to those after."""
    inside, later = graph.operators[span.start : span.stop], graph.operators[span.stop :]
    made = [index for operator in inside for index in operator.outputs]
    read = dict.fromkeys(i for operator in inside for i in operator.inputs if i >= 0)
    wanted = {*graph.outputs, *(index for operator in later for index in operator.inputs)}
    given = (i for i in read if not (graph.tensors[i].contents or graph.tensors[i].is_variable))
    return [i for i in given if i not in made], [i for i in made if i in wanted] or made[-1:]


def part_of(model: bytes, graph: Subgraph, span: range) -> bytes:
    part: bytes = _call("tflite_part", model, span, *ends_of(graph, span))
    return part


def _call(job: str, *args: Any) -> Any:
    try:
        return shared_worker("micro").call(job, *args)[0]
    except ToolFailed as failure:
        cause = next(iter(failure.output.strip().splitlines()), f"it {failure}")
        raise NotSimulated(f"TFLite Micro cannot run it: {cause}") from None
