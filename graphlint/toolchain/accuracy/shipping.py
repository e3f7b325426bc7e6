"""The `.pte` against the float model, on the calls that calibration saw and in their order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ...analysis.scoring import Scorer
from ...analysis.state import mutated_buffers
from ...analysis.tally import Tally
from ...errors import Declined
from ...formats.interface_record import Interface, Port
from ...ir.call import Call
from ...ir.mirror import Mirror
from ...ir.selection import Selection, paired_scores
from ...progress import counted
from ...runtime.method import Method
from ...runtime.program import Program
from ...runtime.values import Tensor
from ..fx.execution import Runner, as_array, as_input, share_state
from .parts import joined_parts
from .selections import Selecting, makes_selections
from .study import Result, Study


def calls_in_order(studies: Mapping[str, Study]) -> list[tuple[str, int, Any]]:
    """Each call's method, its number among that method's, and its inputs."""
    calls: list[tuple[str, int, Any]] = [
        (name, number, call)
        for name, study in studies.items()
        for number, call in enumerate(study.original.calls)
    ]
    return sorted(calls, key=lambda entry: entry[2].serial)


@dataclass
class Shipping:
    """`shared` names the buffers that are one in the source, for all the methods that have them."""

    studies: Mapping[str, Study]
    edge: Mapping[str, Mirror]
    shared: Sequence[str]
    interfaces: Mapping[str, Interface]
    load: Callable[[], Program]
    progress: Callable[[str], None]
    scorer: Scorer | None
    _runners: dict[str, Runner] = field(default_factory=dict)
    _first: dict[str, Any] = field(default_factory=dict)

    def tally(self) -> Tally:
        """Raises Declined."""
        has_state = any(mutated_buffers(graph) for graph in self.edge.values())
        tally, calls, program = Tally(has_state), calls_in_order(self.studies), self._restart()
        self.progress("measuring the .pte against the float model")
        for name, number, call in counted(calls, "call"):
            original = self.studies[name].original
            # A method that has its own copy of shared state is reset along with the first one.
            is_first = name == calls[0][0] or not self.shared
            changed = (call.state or {}).items()
            if is_first and changed and all(torch.equal(v, self._first[t]) for t, v in changed):
                program = self._restart()
            method, wanted = program.method(name), original.outputs[number]
            got, selections = _outputs(method, self.edge[name], self.interfaces[name], call)
            selecting = Selecting(selections)
            if self._runners:
                with selecting if selections else nullcontext():
                    wanted = Result(self._runners[name].outputs(call))
            # A `.pte` returns the inputs that it changes before its results.
            got, arrays = got[len(got) - len(wanted) :], list(map(as_array, wanted))
            if list(map(np.shape, got)) != list(map(np.shape, arrays)):
                raise Declined("the .pte gives other shapes than the float model")
            if makes_selections(original.mirror) and not selecting.made:
                raise Declined("the scores behind its indices are not visible in the .pte")
            if self.scorer:
                self.scorer.add(list(map(as_array, original.outputs[number])), got)
            scores = paired_scores(selecting.made, selections)
            tally.add(arrays, got, name, scores, joined_parts(original.mirror))
        return tally

    def _restart(self) -> Program:
        """The float model runs again where state is shared or changed by hand, or to follow picks."""
        originals = {name: study.original for name, study in self.studies.items()}
        first = min(originals.values(), key=lambda original: original.calls[0].serial)  # type: ignore[attr-defined]
        self._first = {t: v for o in (*originals.values(), first) for t, v in o.first_state.items()}
        is_changed = any(getattr(c, "state", None) for o in originals.values() for c in o.calls)
        if self.shared or is_changed or any(makes_selections(o.mirror) for o in originals.values()):
            self._runners = {name: Runner(original.mirror) for name, original in originals.items()}
            share_state(list(self._runners.values()), self.shared)
            for runner in self._runners.values():
                runner.start_from({t: v for t, v in self._first.items() if t in self.shared})
        return self.load()


def _outputs(
    method: Method, edge: Mirror, interface: Interface, call: Call
) -> tuple[list[Any], list[Selection]]:
    """As the model gives them. A batch that is larger than the `.pte`'s is taken in parts."""
    given, specs = map(as_input, call), [s for s in edge.input_specs if s.role == "user"]
    slots = [method.values[index] for index in method.inputs]
    inputs = [next(given) if spec.name else slot for spec, slot in zip(specs, slots)]
    pieces = list(map(_pieces, inputs, slots, interface[0]))
    count = max(map(len, pieces), default=1)
    if any(len(own) != count for own, slot in zip(pieces, slots) if isinstance(slot, Tensor)):
        raise Declined("the .pte takes other shapes than calibration gave the model")
    results = [method.run([own[at % len(own)] for own in pieces]) for at in range(count)]
    outputs = [np.concatenate(values) if count > 1 else values[0] for values in zip(*results)]
    return [port.to_model(value) for port, value in zip(interface[1], outputs)], method.selections


def _pieces(value: Any, slot: Any, port: Port) -> Sequence[Any]:
    if not isinstance(slot, Tensor):
        return [value]
    value = port.to_file(value)
    if slot.takes(value.shape):
        return [value]
    batch = slot.largest[0] if slot.largest and value.shape[1:] == slot.largest[1:] else 0
    return np.split(value, len(value) // batch) if batch and len(value) % batch == 0 else []
