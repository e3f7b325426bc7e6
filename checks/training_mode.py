"""Dropout or batch norm was exported in training mode.

Dropout then zeroes values at random, and batch norm uses the statistics of the one sample that it
sees. Neither can run on the NPU.

Call `model.eval()` before exporting. The unsafe fix removes dropout and has batch norm use its
running statistics.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event

_FLAGS = ("train", "training")


@rule("training-mode", ("export", "edge"), nested=True, events=[Event.QUANTIZING])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    is_for_training = any(spec.role == "other" for spec in graph.output_specs)
    for node in graph.nodes if not is_for_training else ():
        if not any(node.args.get(flag) is True for flag in _FLAGS):
            continue
        if "dropout" in node.op and node.args.get("p"):
            kind, fixable = "dropout", node.shape is not None and not node.op.endswith("_")
        elif "batch_norm" in node.op and node.args.get("running_mean") is not None:
            kind, fixable = "batch norm", node.op == "batch_norm"
        else:
            continue
        fix = "switch it to evaluation mode" if fixable else None
        notes = {"help": "call `model.eval()` before exporting"}
        yield Fault(
            f"{kind} is in training mode", [node], notes=notes, fix=fix, unsafe=True, kind=kind
        )
