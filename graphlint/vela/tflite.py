"""Vela on a `.tflite`: the file that it compiles, and why it leaves an operator to the CPU."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import closing, nullcontext
from importlib.metadata import version
from pathlib import Path

from ..errors import ToolFailed
from ..formats.tflite import subgraphs_of
from ..ir.mirror import Mirror
from ..native.worker import Worker, shared_worker
from ..settings import Settings
from ..target import NPUS
from .config_file import usable_config

#: An operator, its result's name and the reason, as Vela's two compilers print them.
_REFUSALS = (
    re.compile(r"^Warning \(supported operators\) operator: (\w+), ofm: '(.*)'\nReason: (.+)", re.MULTILINE),
    re.compile(r"^Warning: (?:Unsupported .*? for )?(\w+) '(.*)'.* Placing on CPU instead\n - (.+)", re.MULTILINE),
    re.compile(r"^Info: (\w+) '(.*)' (is a CPU only op)", re.MULTILINE),
)  # fmt: skip
_NO_SUCH_OPERATOR = "Unsupported opType", "is a CPU only op"


def compiled(model: bytes, settings: Settings) -> bytes:
    """Raises ToolFailed."""
    return _run(model, settings)[0]


def _run(model: bytes, settings: Settings) -> tuple[bytes, str]:
    is_named = settings.system_config or settings.memory_mode
    options = {
        "accelerator-config": settings.target,
        "config": usable_config(settings.vela_config) or (is_named and "Arm/vela.ini"),
        "system-config": settings.system_config,
        "memory-mode": settings.memory_mode,
    }
    flags = [*(f"--{key}={value}" for key, value in options.items() if value), *settings.vela_flags]
    # The legacy compiler keeps tensors and weights from one run to the next.
    is_legacy = "legacy" in " ".join(flags) or version("ethos-u-vela").startswith("4.")
    worker = Worker() if is_legacy else shared_worker()
    with tempfile.TemporaryDirectory() as folder, closing(worker) if is_legacy else nullcontext():
        (source := Path(folder, "model.tflite")).write_bytes(model)
        _, printed = worker.call(
            "vela", [*flags, f"--output-dir={folder}", str(source)], os.getcwd()
        )
        return Path(folder, "model_vela.tflite").read_bytes(), printed


def with_reasons(shipped: bytes, mirror: Mirror, settings: Settings) -> Mirror:
    """A compiled file does not say why Vela refused an operator, so Vela gets the file once more."""
    target = next((node.blob.npu for node in mirror.nodes if node.blob), settings.target)
    if target not in NPUS or not (mirror.plan and mirror.plan.kernels):
        return mirror
    try:
        printed = _run(shipped, settings if settings.target == target else Settings(target))[1]
    except ToolFailed as failure:
        printed = failure.output
    said: dict[tuple[str, str], list[str]] = {}
    for operator, result, reason in (own for form in _REFUSALS for own in form.findall(printed)):
        plain = f"Vela has no {operator} for an {target}" if reason in _NO_SUCH_OPERATOR else reason
        said.setdefault((operator, result), []).append(plain.strip())
    graph, reasons = subgraphs_of(shipped)[0], {}
    for number, own in enumerate(graph.operators):
        # Without names, tensors cannot be told apart.
        found = (r for at in own.outputs for r in said.get((own.name, graph.tensors[at].name), ()))
        reasons[f"{own.name.lower()}_{number}"] = "; or ".join(dict.fromkeys(found)) or None
    return mirror.with_nodes(lambda node: node.marked(rejected=reasons.get(node.name)))
