"""The figures of a model file: what its bytes say, and what a lowering has measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..analysis.arithmetic import macs_of
from ..analysis.state import constants
from ..ethosu.counts import count
from ..ethosu.decoder import decode
from ..ethosu.footprint import footprint
from ..ethosu.isa import BadStream, NotModelled
from ..ethosu.listing import outline
from ..figures import Figures, Interface
from ..findings import Results
from ..formats import reading
from ..formats.io_scales import stored_number
from ..formats.reading import Artifact
from ..ir.mirror import Mirror, Node
from ..ir.source import Source
from .inspection import describe, tensor_text

#: JSON has no infinity, which is the accuracy of an exact result.
_EXACT_DB = 200.0
_NOT_KERNELS = "executorch_prim::", "cortex_m::"


def of_file(artifact: Artifact) -> Figures:
    methods = [m for m in artifact.mirrors if not stored_number(m, artifact.mirrors)]
    plans = [method.plan for method in methods if method.plan]
    if not plans:
        return replace(_of_sources(methods), interface=_interface(methods))
    memory = list(map(footprint, plans))
    called = (node.marks.kernel for method in methods for node in method.nodes)
    kernels = Counter(name for name in called if name and not name.startswith(_NOT_KERNELS))
    numbers: dict[str, float] = {
        "sram": max(own.sram for own in memory),
        "external_ram": max(own.external_ram for own in memory),
        "flash": artifact.size,
        "cpu_operators": kernels.total(),
    }
    numbers |= {"cycles": artifact.cycles} if artifact.cycles else {}
    counts, traffic = _work(methods)
    return Figures(numbers | counts, _interface(methods), kernels, {"traffic": traffic})


def of_lowering(program: bytes | None, report: Results, sources: Sequence[Mirror]) -> Figures:
    """`sources` are the programs that were lowered."""
    own = of_file(reading.compiled(program, None)) if program else Figures()
    source = _of_sources(sources)
    numbers, layers = dict(own.numbers), {**own.layers, **source.layers}
    # Where Vela prices nothing, only the source tells how much work there is.
    if not report.after and "source_macs" in source.numbers:
        numbers["source_macs"] = source.numbers["source_macs"]
    if report.after:
        numbers |= {"cycles": report.after.cycles, "npu_sram": report.after.sram}
        by_module = report._drawings.get("cycles", {}).items()
        layers["cycles"] = {module: fixed for module, (_, fixed) in by_module if fixed}
    if (quality := report.accuracy) and quality.shipped:
        numbers["sqnr"] = round(max(min(quality.sqnr, _EXACT_DB), -_EXACT_DB), 1)
    if quality and quality.shipped and quality.score:
        numbers["top1" if quality.score.is_top1 else "metric"] = round(quality.score.value, 6)
    if report.proved and report.proved.of and report.after:
        numbers["proved"] = round(report.proved.operators / report.proved.of, 4)
    return replace(own, numbers=numbers, layers=layers, sources=source.sources)


def _of_sources(methods: Sequence[Mirror]) -> Figures:
    (weights, sources), macs = _weights(methods), Counter[str]()
    for graph in (own for method in methods if method.stage == "export" for own in method.walk()):
        for node in graph.nodes:
            if own := macs_of(graph, node):
                macs[node.source.module if node.source else ""] += own
    numbers = {"weights": weights.total()} | ({"source_macs": macs.total()} if macs else {})
    layers = {unit: own for unit, own in (("macs", macs), ("weights", weights)) if own}
    return Figures(numbers, layers=layers, sources=sources)


def _interface(methods: Iterable[Mirror]) -> Interface:
    """Without the scales: they follow the weights and the calibration, and the file gives them."""
    found: dict[str, dict[str, list[str]]] = {}
    for method in methods:
        described, found[method.name] = describe(method), {}
        for side in ("input", "output"):
            tensors = described[f"{side}s"]
            plain = (tensor | {"scale": None, "source_name": None} for tensor in tensors)
            found[method.name][f"{side}s"] = [tensor_text(own).replace("  ", ", ") for own in plain]
            is_source = method.stage == "export" and side == "input"
            names = [tensor.get("name" if is_source else "source_name") for tensor in tensors]
            if all(names) and len(set(names)) == len(names) > 1:
                found[method.name][f"{side}_names"] = names
    return found


def _weights(methods: Iterable[Mirror]) -> tuple[Counter[str], dict[str, Source]]:
    """The stored bytes that each module reads, and each module's first line."""
    sizes, sources, seen = Counter[str](), dict[str, Source](), set[str]()
    for method in methods:
        for node in (n for n in method.nodes if n.source and n.op not in ("input", "dequantize")):
            assert node.source
            sources.setdefault(node.source.module, node.source)
            for operand in method.operands(node):
                stored = method.operand(operand) if operand.op == "dequantize" else operand
                spec = method.spec_of.get(stored.name)
                name = spec.target if spec and spec.target else f"{method.name} {stored.name}"
                if stored.op in ("input", "const") and stored.name in constants(method) and name not in seen:  # fmt: skip
                    seen.add(name)
                    sizes[node.source.module] += stored.bytes
    return sizes, sources


def _work(methods: Sequence[Mirror]) -> tuple[dict[str, int], Counter[str]]:
    """The counts of all streams, if each can be decoded, and the bytes that each kind of layer moves."""
    totals, traffic, is_whole = Counter[str](), Counter[str](), True
    for method in methods:
        for node in method.nodes:
            if not node.blob:
                traffic.update(dict(_outside_the_npu(method, node)))
                continue
            try:
                stream = decode(node.blob.commands)
            except (BadStream, NotModelled):
                is_whole = False
                continue
            own = count(stream)
            totals.update(npu_operations=own.operations, macs=own.macs, bytes_moved=own.bytes_moved)
            for operation in stream.work:
                spans = *operation.reads, *operation.writes
                traffic[outline(operation)] += sum(span.size for span in spans)
    return dict(totals) if is_whole else {}, traffic


def _outside_the_npu(method: Mirror, node: Node) -> Iterator[tuple[str, int]]:
    delegate, kernel = node.marks.delegate, node.marks.kernel
    if delegate or (kernel and not kernel.startswith(_NOT_KERNELS[0])):
        results = [node] if node.shape is not None else method.users(node)
        moved = sum(own.bytes for own in (*method.operands(node), *results))
        name = delegate.backend if delegate else kernel
        yield f"{name} to {', '.join(own.type for own in results)}", moved + (delegate.size if delegate else 0)  # fmt: skip
