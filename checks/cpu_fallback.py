"""An operator runs on the CPU although the model is lowered for the NPU.

Each one cuts the delegate, moves its tensors across, and needs a kernel in the firmware. Vela
never sees it, and still prints "CPU operators = 0". In a lowering the finding gives the
partitioner's own reason.

Respell the operator with ones that the target supports, or move it out of the model.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import constants
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_PLUMBING = (
    "input",
    "stored",
    "delegate",
    "getitem",
    "quantize",
    "dequantize",
    "move",
    "copy_",
    "sym_size",
)
_ADVICE = {
    "upsample_bilinear2d": "Ethos-U55 resizes by nearest neighbour only: use `mode='nearest'`, or an Ethos-U85",
    "argmax": "return the scores and take the argmax in the firmware",
    "topk": "return the scores and sort them in the firmware",
    "sort": "return the scores and sort them in the firmware",
    "embedding": "look the embedding up in the firmware, and pass its rows in",
    "where": "Ethos-U55 has no select: multiply by a mask of zeros and ones",
}
_BY_REASON = {
    "int64": "use int32 for indices and masks",
    "quantized": "have the quantizer annotate it, or respell it with operators that it knows",
    "dynamic": "export with static shapes",
    "symbolic": "export with static shapes",
}


@rule("cpu-fallback", ("edge", "runtime"), revised_at=[Event.DELEGATED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    on_npu = any(node.blob for node in graph.nodes)
    if not on_npu or (context.lowering and context.event is not Event.DELEGATED):
        return
    updates = {node for _, spec, node in graph.slots if spec.is_mutation and node.op == "identity"}
    for node in graph.nodes:
        if (
            node.op in _PLUMBING
            or node in updates
            or "assert" in node.op
            or node.op.startswith(("executorch_prim", "memory."))
        ):
            continue
        if graph.stage == "edge" and node.name in constants(graph) and not node.marks.rejected:
            continue
        reason = node.marks.rejected
        notes = {"reason": reason} if reason else {}
        notes["traffic"] = (
            f"reads {sum(o.bytes for o in graph.operands(node)):,} bytes and writes {node.bytes:,}"
        )
        notes["help"] = _advice(node, (reason or "").lower())
        yield Fault(f"{node.op} runs on the CPU", [node], notes=notes, kind=node.op)


def _advice(node: Node, reason: str) -> str:
    by_reason = next((advice for word, advice in _BY_REASON.items() if word in reason), None)
    general = "respell it with operators that the target supports, or move it out of the model"
    return _ADVICE.get(node.op) or by_reason or general
