"""The model was lowered for the NPU, and none of it runs there.

ExecuTorch says nothing when a partitioner takes no operator, and Vela writes a `_vela.tflite` all
the same. The usual causes are a float model,
since Ethos-U runs integers only, and dynamic shapes. It is an error where a target is set, as in
`graphlint lower`.

Quantize the model with `EthosUQuantizer`, and export it with static shapes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphlint.analysis.quantization import is_quantized
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event

HOW_TO_QUANTIZE = """give `graphlint lower` inputs with `--calibrate FILE`, or quantize it first:
quantizer = EthosUQuantizer(EthosUCompileSpec(target))
quantizer.set_global(get_symmetric_quantization_config())
prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
prepared(*calibration_inputs)
program = torch.export.export(convert_pt2e(prepared), example_inputs)"""
_FOR_TFLITE = "convert it with full integer quantization, and compile that with Vela"


@rule("nothing-delegated", ("edge", "runtime"), revised_at=[Event.DELEGATED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    nodes = [node for inner in graph.walk() for node in inner.nodes]
    operators = [
        node
        for node in nodes
        if node.op not in ("input", "quantize", "dequantize", "getitem", "stored")
    ]
    is_from_vela = graph.plan is not None and graph.plan.for_npu
    if not operators or not (
        is_from_vela or (context.event is Event.DELEGATED and context.for_npu)
    ):
        return
    if any(node.blob for node in nodes):
        return
    if is_from_vela:
        is_float = all(node.is_float for node in graph.user_inputs)
        cause = "it is a float model" if is_float else "Vela took none of its operators"
        reason = next(filter(None, (node.marks.rejected for node in operators)), None)
        advice = _FOR_TFLITE if is_float else "with --target, Vela is asked for its reason"
        notes = {"reason": reason} if reason and not is_float else {"help": advice}
    elif any(node.shape and static(node.shape) is None for node in graph.user_inputs):
        cause, notes = "its inputs have dynamic shapes", {"help": "export it with static shapes"}
    elif not is_quantized(graph) and any(node.is_float for node in operators):
        cause, notes = "it is a float model", {"help": HOW_TO_QUANTIZE}
    else:
        reasons = Counter(node.marks.rejected for node in operators if node.marks.rejected)
        cause = "the partitioner took none of its operators"
        notes = {"reason": reasons.most_common(1)[0][0]} if reasons else {}
    severity = "error" if context.settings.target else "warning"
    yield Fault(f"nothing runs on the NPU, because {cause}", operators[:1], severity, notes)
