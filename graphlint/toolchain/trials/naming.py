"""Following a quantized graph's operators through a lowering, which keeps only their modules' paths."""

from __future__ import annotations

from collections.abc import Iterable

from torch import fx

from ...compat.programs import own_copy

_MARK = ".@"


def with_names_in_paths(module: fx.GraphModule) -> fx.GraphModule:
    own = own_copy(module, same_tensors=True)
    for node in (node for node in own.graph.nodes if node.op == "call_function"):
        stack = dict(node.meta.get("nn_module_stack") or {"": ("", "")})
        path, kind = list(stack.values())[-1]
        node.meta["nn_module_stack"] = stack | {node.name: (f"{path}{_MARK}{node.name}", kind)}
    return own


def names_in(paths: Iterable[str]) -> list[str]:
    return [path.rpartition(_MARK[-1])[2] for path in paths]
