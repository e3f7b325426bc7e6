"""An operator runs on a portable kernel, in a model for XNNPACK or Cortex-M.

ExecuTorch's portable kernels are plain loops that are not tuned for any CPU, and the firmware must link
them. ExecuTorch falls back to them without a word, often because of a single argument. There is one
finding for each operator that you wrote, with the reason. Those that only move data get none.

A `.pte` does not hold the partitioner's reasons, so a lowering can say more than a check of the file.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.advice import written_as
from graphlint.analysis.cpu_work import XNNPACK, backends_in, calls_on_cpu
from graphlint.analysis.state import constants
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

#: What each takes in some form, as of ExecuTorch 1.6.
_OPERATORS = {
    "XNNPACK": """
        _native_batch_norm_legit_no_training _to_dim_order_copy abs add addmm avg_pool2d bmm ceil clamp
        constant_pad_nd convolution cos div elu exp floor gelu hardswish hardtanh leaky_relu linear log max
        max_pool2d max_pool2d_with_indices maximum mean minimum mm mul neg pow prelu relu rsqrt sigmoid silu
        sin softmax sqrt sub tanh upsample_bilinear2d
    """.split(),  # noqa: SIM905
    "CMSIS-NN": """
        _adaptive_avg_pool2d add addmm avg_pool2d bmm clamp constant_pad_nd convolution div gelu hardsigmoid
        hardswish hardtanh linear log log10 log1p log2 max_pool2d max_pool2d_with_indices maximum minimum mm mul
        relu rsqrt sigmoid silu softmax sqrt sub tanh
    """.split(),  # noqa: SIM905
}
_ACTIVATIONS = "relu", "hardtanh", "clamp", "hardsigmoid", "hardswish"
Cause = tuple[str, str | None]


@rule(
    "portable-kernel", ("edge", "runtime"), events=[Event.EMITTING], yields_to=["baseline-regression"],
    about_floats=True,
)  # fmt: skip
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    is_due = context.event is Event.EMITTING if context.lowering else graph.stage == "runtime"
    if not is_due or graph.dialect == "tflite" or not (backend := _backend_of(graph, context)):
        return
    for nodes in calls_on_cpu(graph):
        if slow := [node for node in nodes if _computes(graph, node)]:
            causes = (_cause(graph, node, backend) for node in slow)
            cause, advice = next(filter(None, causes), (f"{backend} does not take it with these shapes and arguments", None))  # fmt: skip
            name = written_as(slow[0])
            message = f"{name} runs on a portable kernel, since {cause}"
            yield Fault(message, slow, notes={"help": advice} if advice else {}, topic=name)


def _backend_of(graph: Mirror, context: Context) -> str | None:
    """Beside another back end, `cpu-fallback` reports all that is left on the CPU."""
    target, delegates = context.settings.target if context.lowering else None, backends_in(graph)
    if delegates - {XNNPACK}:
        return None
    if delegates or target == "xnnpack":
        return "XNNPACK"
    has_cmsis = any(node.op.startswith("cortex_m.") for node in graph.nodes)
    return "CMSIS-NN" if has_cmsis or target == "cortex-m" else None


def _computes(graph: Mirror, node: Node) -> bool:
    if node.op in DATA_MOVEMENT or node.op.startswith("cortex_m.") or not node.inputs:
        return False
    is_a_copy = node.op in ("_to_dim_order_copy", "_to_copy", "copy")
    return not (is_a_copy and node.dtype == graph.operand(node).dtype) and "quantize" not in node.op


def _cause(graph: Mirror, node: Node, backend: str) -> Cause | None:
    operands = [own for own in graph.operands(node) if own.shape is not None]
    if known := _refused_argument(graph, node, backend):
        return f"{backend} does not take {known[0]}", known[1]
    if node.marks.rejected and node.marks.rejected != "invalid dtype":
        return f'its partitioner says "{node.marks.rejected}"', None
    if node.op == "mean" and backend == "CMSIS-NN":
        return "CMSIS-NN has a mean only over the height and width of a quantized image", None
    if node.op not in _OPERATORS[backend]:
        is_whole = written_as(node) in node.op
        return f"{backend} has no {'such operator' if is_whole else node.op.strip('_')}", None
    if odd := next((own for own in operands if not own.is_float and own.dtype != "int8"), None):
        is_a_number = odd.shape == () and odd.name in constants(graph)
        advice = "write whole numbers as floats, such as `x + 1.0`" if is_a_number else None
        return f"{backend} does not take {odd.dtype} operands", advice
    if backend == "XNNPACK":
        types = sorted({str(own.dtype) for own in operands})
        return (f"XNNPACK does not take {' and '.join(types)} operands", None) if types != ["float32"] else None  # fmt: skip
    if node.op in _ACTIVATIONS:
        return (
            "CMSIS-NN has it only at the end of a quantized convolution, linear layer or sum",
            None,
        )
    if len({own.shape for own in operands}) > 1 and node.op in ("add", "sub", "mul", "div"):
        return "CMSIS-NN does not broadcast these shapes", None
    axis = node.args.get("dim", node.args.get("arg1"))
    if node.op == "softmax" and axis not in (-1, len(node.shape or ()) - 1):
        return "CMSIS-NN has a softmax only over the last axis", None
    if not all("dequantize" in own.op for own in operands):
        return "the quantizer has left it in float, and CMSIS-NN takes only integers", None
    return None


def _refused_argument(graph: Mirror, node: Node, backend: str) -> Cause | None:
    args, is_pool = node.args, "pool" in node.op
    if node.op == "max_pool2d_with_indices" and any(
        u.args.get("arg1") == 1 and (graph.stage == "edge" or graph.users(u))
        for u in graph.users(node)
    ):
        return "a pool that gives its indices", None
    if args.get("ceil_mode") and (node.op == "avg_pool2d" or backend == "CMSIS-NN"):
        return "`ceil_mode=True`", "pad the input to a whole number of windows"
    if is_pool and set(args.get("dilation", ())) - {1} and backend == "CMSIS-NN":
        return "a dilated pool", "take `torch.maximum` of slices, or pool without dilation"
    counts_padding = any(args.get("padding", ())) and args.get("count_include_pad", True)
    if node.op == "avg_pool2d" and counts_padding and backend == "XNNPACK":
        return "an average that counts the padding", "pad with `F.pad` first, and pool with `padding=0`"  # fmt: skip
    return None
