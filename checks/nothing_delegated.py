"""The model was lowered for the NPU, and none of it runs there.

ExecuTorch says nothing when a partitioner takes no operator. The usual causes are a float model,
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


@rule("nothing-delegated", ("edge",), revised_at=[Event.DELEGATED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    nodes = [node for inner in graph.walk() for node in inner.nodes]
    operators = [
        node for node in nodes if node.op not in ("input", "quantize", "dequantize", "getitem")
    ]
    if context.event is not Event.DELEGATED or not context.for_npu or not operators:
        return
    if any(node.blob for node in nodes):
        return
    if any(node.shape and static(node.shape) is None for node in graph.user_inputs):
        cause, notes = "its inputs have dynamic shapes", {"help": "export it with static shapes"}
    elif not is_quantized(graph) and any(node.is_float for node in operators):
        cause, notes = "it is a float model", {"help": HOW_TO_QUANTIZE}
    else:
        reasons = Counter(node.marks.rejected for node in operators if node.marks.rejected)
        cause = "the partitioner took none of its operators"
        notes = {"reason": reasons.most_common(1)[0][0]} if reasons else {}
    severity = "error" if context.settings.target else "warning"
    yield Fault(f"nothing runs on the NPU, because {cause}", operators[:1], severity, notes)
