"""A batch norm is about to be folded into a weight that another call uses too.

Quantization folds each batch norm into the convolution or linear layer before it, by writing to
that layer's weight. Where one layer is called twice, every call then gets every norm.

The fix gives each such call a copy of the weight and the bias. During training the calls must
share them, so there is no fix then.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event


@rule("shared-weight-folded", (), events=[Event.QUANTIZING, Event.TRAINING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[list[Node]]]:
    for node in (n for n in graph.nodes if n.op.startswith("conv") or n.op == "linear"):
        stored = [value for value in graph.operands(node)[1:] if value.op == "input" and value.read]
        shared = [value for value in stored if len(graph.users(value)) > 1]
        if shared and any("batch_norm" in user.op for user in graph.users(node)):
            name = graph.spec_of[shared[0].name].target
            yield Fault(
                f"the batch norm after {node.op} would be folded into {name}, which other calls use",
                [node],
                "error",
                {"help": "give each call a layer of its own"},
                fix=None
                if context.event is Event.TRAINING
                else "give this call a copy of the weight",
                plan=shared,
            )
