"""Moving an exported model to evaluation or to training has reset an operator's arguments.

`move_exported_model_to_eval` and `move_exported_model_to_train` put in a new batch norm with the
default `eps` and `momentum`, and a new dropout with the default `p`. `prepare_qat_pt2e` does the same
to a batch norm after a convolution. With small variances, another `eps` is another model.

The fix puts the model's own values back.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_ARGUMENTS = {"batch_norm": ("eps", "momentum"), "dropout": ("p",)}


@rule("mode-switch-resets", (), events=[Event.PREPARED, Event.SWITCHED])
def check(graph: Mirror, context: Context) -> Iterator[Fault[dict[str, Any]]]:
    step = "switching the model's mode" if context.event is Event.SWITCHED else "prepare_qat_pt2e"
    for kind, keys in _ARGUMENTS.items() if context.before else ():
        assert context.before
        for old, new in zip(_of_kind(context.before, kind), _of_kind(graph, kind)):
            lost = {key: old.args[key] for key in keys if old.args.get(key) != new.args.get(key)}
            description = " and ".join(
                f"{k} from {v:g} to {new.args[k]:g}" for k, v in lost.items()
            )
            if lost:
                yield Fault(
                    f"{step} changes the {kind}'s {description}",
                    [new],
                    "error" if "eps" in lost else "warning",
                    fix="put the model's own values back",
                    plan=lost,
                    only_if_fixed=not (
                        new.args.get("train") or new.args.get("training") or "eps" in lost
                    ),
                )


def _of_kind(graph: Mirror, kind: str) -> list[Node]:
    return [node for node in graph.nodes if kind in node.op and _ARGUMENTS[kind][0] in node.args]
