"""The verdict on a `.tflite`: as Vela compiles it, against TFLite Micro's interpreter."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import extra
from ..engine.examine import examine
from ..engine.ledger import Ledger
from ..errors import GraphlintError, NotSimulated, ToolFailed
from ..ethosu.isa import BadStream, NotModelled
from ..findings import Link
from ..formats import reading
from ..formats.refusal import naming
from ..formats.tflite import ETHOS_U, Subgraph, read_tflite, subgraphs_of
from ..ir.call import Call
from ..ir.counterexample import Operand, fewest, in_words
from ..ir.difference import Difference, Element, difference
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..rules import Context
from ..rules.failures import Failure, Mismatch, Unverified
from ..runtime.micro import Interpreter, ends_of, part_of
from ..runtime.tflite import TfliteMethod
from ..settings import Settings
from ..target import NPUS
from ..vela.tflite import compiled, with_reasons
from .on_firmware import add_link
from .samples import Samples, seeded_calls
from .tasks import Progress, examine_all

_SEEDED_CALLS = 4


def verify(path: Path, inputs: Sequence[Path], settings: Settings, progress: Progress) -> Report:
    extra.require(f"{path}: verifying a .tflite", extra.TFLITE)
    with naming(path):
        model = bytes(reading.compiled_bytes(path))
        graph, mirror = subgraphs_of(model)[0], read_tflite(model)
        if any(operator.name == ETHOS_U for operator in graph.operators):
            raise GraphlintError(
                "Vela has compiled it already; give the model that Vela got, or --firmware"
            )
    if settings.target not in NPUS or settings.fix:
        raise GraphlintError(f"{path}: a .tflite is verified for an Ethos-U, and is not fixed")
    calls, report = (
        list(Samples(inputs, mirror.user_inputs).as_compiled()),
        Report(path=str(path)),
    )
    calls += seeded_calls(mirror.user_inputs, _SEEDED_CALLS, *calls[:1])
    progress("compiling with Vela")
    try:
        shipped = compiled(model, settings)
    except ToolFailed as failure:
        said = next(reversed(failure.output.strip().splitlines()), "")
        raise GraphlintError(f"{path}: Vela {failure}: {said}".rstrip(": ")) from failure
    examine_all([result := with_reasons(shipped, read_tflite(shipped), settings)], settings, report)
    if result.plan and result.plan.kernels:
        report.remarks.append(f"Vela left on the CPU: {', '.join(result.plan.kernels)}.")
    progress("comparing it with TFLite Micro")
    problem: Failure | None
    try:
        problem = _Search(model, graph, mirror, settings, report).mismatch(shipped, calls)
    except BadStream as error:
        problem = Mismatch(f"the command stream is not valid: {error}", (), mirror, "tflite")
    except (NotModelled, NotSimulated, ToolFailed) as limit:
        lead = "the executor does not model " * isinstance(limit, NotModelled)
        problem = Unverified("tflite", f"{lead}{limit}")
    if isinstance(problem, Mismatch):
        report.note_link(
            "tflite", Link("differs", problem.description, None, problem.counterexample)
        )
    else:
        report.note_link("tflite", Link("unknown", problem.reason) if problem else Link("agrees"))
    if problem:
        Ledger(report).record(examine(mirror, Context(settings, failure=problem)).findings)
    if settings.firmware and not isinstance(problem, Mismatch):
        add_link(shipped, None, inputs, settings, report, progress)
    return report


def _largest_difference(model: bytes, shipped: bytes, calls: Sequence[Call]) -> Difference | None:
    """Over all outputs and calls."""
    reference, simulated = Interpreter(model), TfliteMethod(shipped)
    pairs = (pair for call in calls for pair in zip(reference(call), simulated.run(call)))
    found = filter(None, (difference(*pair) for pair in pairs))
    return max(found, key=lambda each: each.largest, default=None)


@dataclass
class _Search:
    """Bisects for the first operator that differs. If that only rounds, it goes on from there."""

    model: bytes
    graph: Subgraph
    mirror: Mirror
    settings: Settings
    report: Report

    def mismatch(self, shipped: bytes, calls: Sequence[Call]) -> Mismatch | None:
        if not (whole := _largest_difference(self.model, shipped, calls)):
            return None
        if TfliteMethod(shipped).state:
            raise NotSimulated(
                f"an output {whole}, and with state that cannot be told from rounding"
            )
        start, count, rounding = 0, len(self.graph.operators), []
        spans: list[range] = []
        while start < count and self._difference(range(start, count), calls):
            stop = start + 1 + bisect_left(
                range(start + 1, count), True,
                key=lambda stop: bool(self._difference(range(start, stop), calls)),
            )  # fmt: skip
            found, name = self._difference(range(start, stop), calls), self.graph.operators[stop - 1].name  # fmt: skip
            assert found
            made = self.graph.tensors[self.graph.operators[stop - 1].outputs[0]]
            if found.largest > (1 if made.grid else 0):
                node = self.mirror[f"{name.lower()}_{stop - 1}"]
                description = f"operator {stop - 1}, {name}, which makes {made.name}, {found}"
                example = self._counterexample(range(start, stop), calls)
                return Mismatch(description, (node,), self.mirror, "tflite", counterexample=example)
            rounding.append(f"{name} (operator {stop - 1})")
            spans.append(range(start, stop))
            start = stop
        if not rounding:
            return Mismatch(f"an output {whole}", (), self.mirror, "tflite")
        if not self._explains(shipped, [*spans, range(start, count)], calls):
            raise NotSimulated(
                f"an output {whole}, and its operators' rounding does not explain that"
            )
        self.report.remarks.append(
            f"Rounded otherwise than in TFLite Micro, by one step: {', '.join(rounding)}. "
            f"So an output {whole}."
        )
        return None

    def _explains(self, shipped: bytes, spans: Sequence[range], calls: Sequence[Call]) -> bool:
        """Whether the parts, each compiled on its own and run in a row, give the whole file's bits."""
        parts = {s: TfliteMethod(compiled(part_of(self.model, self.graph, s), self.settings)) for s in spans if s}  # fmt: skip
        whole = TfliteMethod(shipped)
        for call in calls:
            values = dict(zip(self.graph.inputs, call))
            for span, part in parts.items():
                taken, given = ends_of(self.graph, span)
                values |= zip(given, part.run([values[index] for index in taken]))
            if any(map(difference, (values[i] for i in self.graph.outputs), whole.run(call))):
                return False
        return True

    def _difference(self, span: range, calls: Sequence[Call]) -> Difference | None:
        part = part_of(self.model, self.graph, span)
        return _largest_difference(part, compiled(part, self.settings), self._inputs(span, calls))

    def _counterexample(self, span: range, calls: Sequence[Call]) -> str:
        part = part_of(self.model, self.graph, span)
        sides = Interpreter(part), TfliteMethod(compiled(part, self.settings)).run

        def worst(call: Call) -> tuple[float, Element | None]:
            found = filter(None, map(difference, *(side(call) for side in sides)))
            return max(((own.largest, own.worst) for own in found), default=(0, None))

        call = max(self._inputs(span, calls), key=lambda own: worst(own)[0])
        largest = worst(call)[0]
        few = fewest(list(map(Operand, call)), lambda own: worst(own)[0] >= largest)
        element = worst([own.array for own in few])[1]
        assert element
        return in_words(few, element)

    def _inputs(self, span: range, calls: Sequence[Call]) -> Sequence[Call]:
        """What the interpreter gives these operators."""
        before = range(span.start)
        earlier = Interpreter(part_of(self.model, self.graph, before)) if before else None
        taken, given = ends_of(self.graph, before)
        inputs = []
        for call in calls:
            values = dict(zip(self.graph.inputs, call))
            values |= zip(given, earlier([values[index] for index in taken])) if earlier else {}
            inputs.append([values[index] for index in ends_of(self.graph, span)[0]])
        return inputs
