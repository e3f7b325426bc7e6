"""The verdict on a `.pte`'s command streams, against the `.tosa` files that Vela compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from .. import extra
from ..analysis.verifier import is_sound, problems
from ..engine.examine import examine
from ..engine.ledger import Ledger
from ..errors import GraphlintError
from ..findings import Link, Proved
from ..formats import reading
from ..formats.refusal import naming
from ..ir.delegate import Blob
from ..ir.mirror import Mirror, Node
from ..reports.report import Report
from ..rules import Context
from ..rules.failures import Failure, Mismatch, Unverified
from ..settings import Settings
from ..vela.streams import Verdict, fits, share_proved, verdict_on
from .tasks import Progress


def verify(files: Sequence[Path], settings: Settings, progress: Progress) -> Report:
    graphs, path, methods = _read(files)
    extra.require(f"{path}: verifying its command streams", extra.SIMULATE)
    calls = [
        (m, node) for method in methods for m in method.walk() for node in m.nodes if node.blob
    ]
    calls = list({node.blob: (method, node) for method, node in calls}.values())
    blobs = [node.blob for _, node in calls if node.blob]
    for file, graph in graphs.items():
        if not any(fits(blob, graph) for blob in blobs):
            raise GraphlintError(
                f"{file}: {path} has no Ethos-U delegate with its inputs and outputs"
                f" ({_types(graph.user_inputs)} to {_types([n for *_, n in graph.slots])})"
            )
    progress("proving the command streams")
    verdicts = _paired(blobs, graphs)
    report, proved = Report(path=str(path), stages=["runtime"]), Proved(0, 0)
    report.start_at("TOSA graph")
    for (method, node), blob in zip(calls, blobs):
        verdict = Verdict(unknown=f"no .tosa was given for {node.name}")
        if blob in verdicts:
            graph, verdict = verdicts[blob]
            proved += share_proved(graph, verdict)
        link, problem = _outcome(verdict, method, node)
        report.note_link("pte", link)
        if problem:
            Ledger(report).record(examine(method, Context(settings, failure=problem)).findings)
    report.proved = proved
    plans = [method.plan for method in methods if method.plan]
    others = {kernel for plan in plans for kernel in plan.kernels}
    others |= {call.backend for plan in plans for call in plan.delegates if not call.blob}
    if others:
        report.remarks.append(
            f"Not compared, since they do not run on the NPU: {', '.join(sorted(others))}."
        )
    return report


def _read(files: Sequence[Path]) -> tuple[dict[Path, Mirror], Path, list[Mirror]]:
    read = {file: reading.read(file) for file in files}
    graphs = {file: own.mirrors[0] for file, own in read.items() if own.kind == "tosa"}
    others = [file for file in read if file not in graphs]
    if not graphs or [read[file].kind for file in others] != ["pte"]:
        raise GraphlintError(
            f"{', '.join(map(str, files))}: give one .pt2 or .tflite, or one .pte with its .tosa files"
        )
    for file, graph in graphs.items():
        if not is_sound(graph):
            raise GraphlintError(f"{file}: {next(problems(graph), ('a branch is malformed',))[0]}")
    return graphs, others[0], read[others[0]].mirrors


def _paired(
    blobs: Sequence[Blob], graphs: Mapping[Path, Mirror]
) -> dict[Blob, tuple[Mirror, Verdict]]:
    """Delegates may have the same inputs and outputs. One is wrong only against a graph that is left over."""

    @cache
    def judged(blob: Blob, file: Path) -> Verdict:
        with naming(file):
            return verdict_on(blob, graphs[file])

    files = dict[Blob, Path]()
    candidates = [(blob, file) for blob in blobs for file in graphs if fits(blob, graphs[file])]
    for blob, file in candidates:
        if blob not in files and judged(blob, file).is_right:
            files[blob] = file
    for blob, file in candidates:
        if blob not in files and file not in files.values():
            files[blob] = file
    return {blob: (graphs[file], judged(blob, file)) for blob, file in files.items()}


def _outcome(verdict: Verdict, method: Mirror, node: Node) -> tuple[Link, Failure | None]:
    if verdict.wrong:
        return Link("differs", verdict.wrong, False), Mismatch(
            verdict.wrong, (node,), method, "stream"
        )
    if verdict.unknown:
        return Link("unknown", verdict.unknown, False), Unverified("pte", verdict.unknown)
    return Link("agrees", proved=verdict.is_proved), None


def _types(nodes: Sequence[Node]) -> str:
    return ", ".join(node.type for node in nodes) or "nothing"
