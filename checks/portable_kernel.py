"""A convolution, pool or matrix product runs on a portable kernel, in a model for XNNPACK or Cortex-M.

ExecuTorch's portable kernels are plain loops that are not tuned for any CPU, and the firmware must link
them. ExecuTorch falls back to them without a word, often because of a single argument.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.advice import written_as
from graphlint.analysis.state import constants
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_HEAVY = (
    "convolution", "linear", "addmm", "mm", "bmm", "avg_pool2d", "_adaptive_avg_pool2d", "max_pool2d",
    "max_pool2d_with_indices",
)  # fmt: skip


@rule(
    "portable-kernel",
    (),
    events=[Event.EMITTING],
    yields_to=["baseline-regression"],
    about_floats=True,
)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not (backend := _backend_of(graph, context)):
        return
    for node in graph.nodes:
        if node.op in _HEAVY and node.name not in constants(graph):
            cause, advice = _cause(graph, node, backend)
            message = f"{written_as(node)} runs on a portable kernel, since {backend} does not take {cause}"
            yield Fault(message, [node], notes={"help": advice} if advice else {})


def _backend_of(graph: Mirror, context: Context) -> str | None:
    """Beside an NPU, `cpu-fallback` reports all that is left on the CPU."""
    target, delegates = context.settings.target, {n.marks.delegate.backend for n in graph.nodes if n.marks.delegate}  # fmt: skip
    if delegates - {"XnnpackBackend"}:
        return None
    if delegates or target == "xnnpack":
        return "XNNPACK"
    has_cmsis = any(node.op.startswith("cortex_m.") for node in graph.nodes)
    return "CMSIS-NN" if has_cmsis or target == "cortex-m" else None


def _cause(graph: Mirror, node: Node, backend: str) -> tuple[str, str | None]:
    args, is_pool = node.args, "pool" in node.op
    if node.op == "max_pool2d_with_indices" and any(
        u.args.get("arg1") == 1 for u in graph.users(node)
    ):
        return "a pool that gives its indices", None
    if args.get("ceil_mode") and (node.op == "avg_pool2d" or backend == "CMSIS-NN"):
        return "`ceil_mode=True`", "pad the input to a whole number of windows"
    if is_pool and set(args.get("dilation", ())) - {1} and backend == "CMSIS-NN":
        return "a dilated pool", "take `torch.maximum` of slices, or pool without dilation"
    counts_padding = any(args.get("padding", ())) and args.get("count_include_pad", True)
    if node.op == "avg_pool2d" and counts_padding and backend == "XNNPACK":
        return "an average that counts the padding", "pad with `F.pad` first, and pool with `padding=0`"  # fmt: skip
    return "it with these types and arguments", None
