"""The verdict of Arm's firmware on a file that is compiled already."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import extra
from ..engine.examine import examine
from ..engine.ledger import Ledger
from ..errors import NotSimulated
from ..findings import Link
from ..firmware.agreement import Disagreement, Turn, require_alike, require_tflite_alike
from ..firmware.image import require_tools
from ..formats import reading
from ..formats.pte_file import PteFile
from ..formats.refusal import naming
from ..ir.mirror import Mirror
from ..reports.report import Report
from ..rules import Context
from ..rules.failures import Failure, Mismatch, Unverified
from ..runtime.host import Host
from ..runtime.method import Method
from ..settings import Settings
from . import recipes
from .samples import Samples, seeded_calls
from .simulate import torch_kernel
from .tasks import Progress, examine_all

_SEEDED_CALLS = 3


def verify(path: Path, inputs: Sequence[Path], settings: Settings, progress: Progress) -> Report:
    report = Report(path=str(path))
    with naming(path):
        data = reading.compiled_bytes(path)
        examine_all(reading.compiled(data, path.parent).mirrors, settings, report)
    report.start_at("simulator")
    add_link(data, path.parent, inputs, settings, report, progress)
    report.remarks.append(
        "The file was compared with itself on the simulator, and not with a model."
    )
    return report


def add_link(
    data: Any, folder: Path | None, inputs: Sequence[Path], settings: Settings, report: Report,
    progress: Progress,
) -> None:  # fmt: skip
    require_tools()
    extra.require("the firmware's NPU", extra.SIMULATE)
    artifact = reading.compiled(data, folder)
    graphs = {graph.name: graph for graph in artifact.mirrors if graph.nodes}
    named = [recipes.named(path, graphs) for path in inputs]
    calls = {
        name: _calls(graph, [path for own, path in named if own in (name, None)])
        for name, graph in graphs.items()
    }
    progress("running it on the firmware")
    failure: Failure | None = None
    graph, link = artifact.mirrors[0], Link("agrees")
    with naming(report.path or "the program"):
        try:
            if artifact.kind == "tflite":
                require_tflite_alike(data, calls["forward"])
            else:
                file = PteFile(bytes(reading.unbundled(data)), folder)
                host = Host(torch_kernel, settings.kernels or ())
                turns = [_turn(name, call) for name, own in calls.items() for call in own]
                report.remarks += filter(
                    None, [require_alike(file, host, graphs, turns, settings.core)]
                )
        except NotSimulated as limit:
            failure, link = Unverified("firmware", str(limit)), Link("unknown", str(limit))
        except Disagreement as found:
            graph, nodes = found.graph or graph, tuple(filter(None, [found.node]))
            failure = Mismatch(str(found), nodes, graph, "firmware", counterexample=found.example)
            link = Link("differs", str(found), None, found.example)
    report.note_link("firmware", link)
    if failure:
        Ledger(report).record(examine(graph, Context(settings, failure=failure)).findings)


def _calls(graph: Mirror, paths: Sequence[Path]) -> list[list[Any]]:
    given = list(Samples.for_method(paths, graph.user_inputs).as_compiled())
    tensors = [node for node in graph.user_inputs if node.shape is not None]
    like = [call for call in given[:1] if len(call) == len(tensors)]
    return given + seeded_calls(tensors, _SEEDED_CALLS, *like)


def _turn(name: str, call: Sequence[Any]) -> Turn:
    return name, lambda method: Method.with_constants(method, call)
