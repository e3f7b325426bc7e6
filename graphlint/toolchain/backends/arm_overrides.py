"""The settings of Arm's quantizers that match nothing in a model."""

from __future__ import annotations

from typing import Any


def idle_overrides(quantizer: Any, model: Any) -> dict[str, list[str]]:
    """Each setting for a module's name or type that no node is in, with the names or types that there are."""
    inner = getattr(quantizer, "quantizer", quantizer)
    finders = [getattr(part, "node_finder", None) for part in getattr(inner, "quantizers", ())]
    names = [
        *getattr(inner, "module_name_config", ()),
        *(n for f in finders for n in getattr(f, "module_names", ())),
    ]
    types = getattr(inner, "module_type_config", ())
    stacks = [
        entry
        for node in model.graph.nodes
        for entry in node.meta.get("nn_module_stack", {}).values()
    ]
    paths = list(dict.fromkeys(path.removeprefix("L['self'].") for path, _ in stacks))
    kinds = list(
        dict.fromkeys(kind if isinstance(kind, str) else _type_name(kind) for _, kind in stacks)
    )
    idle = {name: paths for name in names if name not in paths}
    short = [kind.rpartition(".")[2] for kind in kinds]
    bare = (name for f in finders for name in getattr(f, "module_type_names", ()))
    idle |= {name: short for name in bare if name not in short}
    return idle | {name: kinds for name in map(_type_name, types) if name not in kinds}


def _type_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
