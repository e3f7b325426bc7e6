"""An operator runs on the CPU although the model is lowered for the NPU, or for another accelerator.

Each one cuts the delegate, moves its tensors across, and needs a kernel in the firmware. Vela
never sees it, and still prints "CPU operators = 0". There is one finding for each operator that you
wrote, with the partitioner's own reason and a rewrite that stays on the NPU. For a `_vela.tflite`, Vela is
asked for its reason if it is installed.

The fix asks Arm's backend which operators it would refuse, and gives those another form: smaller
strides, 2-D pools, slices for fixed indices, matrices for resizes, a stored tensor for what depends on
constants alone. It is safe where the results stay bit-identical, and unsafe where it
quantizes something that ran in float. If the model is quantized under graphlint, such rewrites are made
before calibration.

What must stay on the CPU is made cheaper. An embedding looks up int8 rows and dequantizes only those, and
small delegates that only move the inputs or outputs are removed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from graphlint.analysis.advice import advice_for, has_a_rewrite, written_as
from graphlint.analysis.cpu_work import XNNPACK, backends_in, calls_on_cpu
from graphlint.analysis.quantization import is_quantized
from graphlint.analysis.state import constants
from graphlint.backend import for_target
from graphlint.formats.tflite_schema import OPERATORS as TFLITE_OPERATORS
from graphlint.ir.operators import LOOKUPS
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.support import Support
from graphlint.target import NPUS

Plan = Callable[[], Editor]
_BY_REASON = {
    "int64": "use int32 for indices and masks",
    "quantized": "have the quantizer annotate it, or rewrite it with operators that it knows",
    "dynamic": "export with static shapes",
    "symbolic": "export with static shapes",
}
_ARM = "VgfBackend", "TOSABackend"
#: How ExecuTorch prints an operator.
_SCHEMA = re.compile(r"<EdgeOpOverload: ([\w.]+)>: schema = .*?\) -> (?:\(.*?\)|\w+)")
_GENERAL_ADVICE = "rewrite it with operators that the target supports, or move it out of the model"


@rule(
    "cpu-fallback", ("export", "edge", "partition", "runtime"), events=[Event.QUANTIZING],
    revised_at=[Event.DELEGATED], yields_to=["baseline-regression"], about_floats=True,
)  # fmt: skip
def check(graph: Mirror, context: Context) -> Iterator[Fault[Plan]]:
    if graph.stage == "export":
        if (support := context.ask(Support)) and context.settings.fix:
            yield from _foreseen(graph, context, support)
    elif graph.stage == "partition":
        yield from _side_delegates(graph) if context.for_npu and context.settings.fix else ()
    elif _is_for_an_accelerator(graph, context):
        yield from _left_behind(graph, context)


def _is_for_an_accelerator(graph: Mirror, context: Context) -> bool:
    """XNNPACK is `portable-kernel`'s business, and an Ethos-U that gets nothing `nothing-delegated`'s."""
    if not context.lowering:
        return any(node.blob for node in graph.nodes) or not backends_in(graph).isdisjoint(_ARM)
    target = context.settings.target
    wanted = {for_target(target).delegate} if target and target not in NPUS else set()
    return context.event is Event.DELEGATED and bool(
        (backends_in(graph) | wanted) - {XNNPACK, None}
    )


def _reason(graph: Mirror, nodes: list[Node], context: Context) -> str | None:
    if given := next(filter(None, (node.marks.rejected for node in nodes)), None):
        is_unknown = given.startswith("Not included in BaseTOSASupportList")
        return "Arm's back end has no such operator" if is_unknown else _SCHEMA.sub(r"\1", given)
    if graph.dialect == "tflite":
        is_float = any(own.is_float for own in (*graph.operands(nodes[0]), *nodes))
        is_custom = nodes[0].marks.kernel not in TFLITE_OPERATORS.values()
        return (
            "it is a custom operator"
            if is_custom
            else "it computes in floats"
            if is_float
            else None
        )
    return "the partitioner did not take it, and gave no reason" if context.lowering else None


def _left_behind(graph: Mirror, context: Context) -> Iterator[Fault[Plan]]:
    for nodes in calls_on_cpu(graph):
        is_lookup = nodes[-1].op in LOOKUPS and nodes[-1].inputs[0] in constants(graph)
        name = "embedding" if is_lookup else written_as(nodes[0])
        reason = _reason(graph, nodes, context)
        by_reason = (
            advice for word, advice in _BY_REASON.items() if word in (reason or "").lower()
        )
        notes = {"reason": reason} if reason else {}
        notes["traffic"] = _traffic(graph, nodes)
        advice = advice_for(name) or advice_for(nodes[0].op) or next(by_reason, _GENERAL_ADVICE)
        if graph.dialect == "tflite":
            advice = (
                _GENERAL_ADVICE
                if reason
                else "`graphlint check` gives the reason where Vela is installed"
            )
        notes["help"] = advice
        if has_a_rewrite(name) and context.lowering and not context.settings.unsafe_fixes:
            notes["rewrite"] = (
                "--unsafe-fixes tries this rewrite; if it adds tensors, the model must be quantized under graphlint too"
            )
        parts = f", as {len(nodes)} operators" if len(nodes) > 1 else ""
        yield Fault(f"{name} runs on the CPU{parts}", nodes, notes=notes, topic=name)


def _traffic(graph: Mirror, nodes: list[Node]) -> str:
    read = {source for node in nodes for source in graph.operands(node) if source not in nodes}
    results = graph.users(nodes[-1]) if nodes[-1].shape is None else nodes[-1:]
    return f"the CPU reads {sum(node.bytes for node in read):,} bytes and writes {sum(node.bytes for node in results):,}"


def _foreseen(graph: Mirror, context: Context, support: Support) -> Iterator[Fault[Plan]]:
    """Before the lowering, the operators that would fall back and have a form that does not."""
    from graphlint.forms import choice, folding, on_cpu

    is_float, unsafe_too = not is_quantized(graph), context.settings.unsafe_fixes
    if is_float and not (context.event is Event.QUANTIZING and unsafe_too):
        return

    def is_allowed(node: Node, form: choice.Form) -> bool:
        has_scales = form.kind != "function" and graph.operand(node).op == "dequantize"
        return is_float or (has_scales and (unsafe_too or choice.keeps_bits(graph, node, form)))

    for node in choice.candidates(graph):
        if form := choice.best_form(graph, node, support, partial(is_allowed, node)):
            yield _fault(
                node, f"{node.op} would run on the CPU", form.description,
                partial(choice.rewritten, graph, node, form, support),
                unsafe=not choice.keeps_bits(graph, node, form),
            )  # fmt: skip
    for node in folding.sums_in_place(graph) if is_float else ():
        yield Fault(
            f"{node.op} in place would keep constant indices on the CPU", [node],
            fix="computed it out of place", unsafe=True, topic="in place",
            plan=partial(folding.out_of_place, graph, node),
        )  # fmt: skip
    for node in folding.refused_constants(graph, support) if is_float else ():
        yield Fault(
            f"the CPU would compute {node.type} from constants at every call", [node],
            notes={"by hand": "compute it in `__init__`, and keep it with `register_buffer`"},
            fix="stored the result", unsafe=True, topic="constant",
            plan=partial(folding.stored, graph, node, support),
        )  # fmt: skip
    for node in () if is_float else folding.refused_choices(graph, support):
        yield Fault(
            "the CPU would choose between constants by a fixed mask at every call", [node],
            notes={"by hand": "keep the result in a buffer; attention takes a float mask too"},
            fix="stored the result", topic="choice", plan=partial(folding.stored, graph, node, support),
        )  # fmt: skip
    for node in on_cpu.float_lookups(graph):
        if support.trial(support.alone(graph, [node]), False).on_cpu:
            size = graph.operand(node).bytes
            yield Fault(
                f"a lookup would dequantize its whole table, {size:,} bytes, at every call", [node],
                fix="looked up the integer rows first, and dequantized only those", topic="lookup",
                plan=partial(on_cpu.rows_first, graph, node),
            )  # fmt: skip


def _side_delegates(graph: Mirror) -> Iterator[Fault[Plan]]:
    from graphlint.forms import on_cpu

    for nodes in on_cpu.side_partitions(graph):
        yield Fault(
            "operators that only move the inputs or outputs would form a separate delegate", nodes,
            fix="moved them to the CPU, next to the operators around them", plan=partial(on_cpu.untagged, graph, nodes),
            topic="side",
        )  # fmt: skip


def _fault(node: Node, message: str, fix: str, plan: Plan, unsafe: bool = False) -> Fault[Plan]:
    notes = {"by hand": advice} if (advice := advice_for(node.op)) else {}
    return Fault(message, [node], notes=notes, fix=fix, unsafe=unsafe, plan=plan, topic=node.op)
