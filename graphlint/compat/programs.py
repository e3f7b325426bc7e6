"""Copying exported programs, modules and program managers, and replacing their parts."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor, fx
from torch.export import ExportedProgram


def with_parts(program: Any, **parts: Any) -> Any:
    """A shallow copy of an exported program, with another `graph_module`, `state_dict` and so on."""
    changed = copy.copy(program)
    vars(changed).update({f"_{name}": part for name, part in parts.items()})
    return changed


def with_tensors(program: Any, tensors: Mapping[str, Any]) -> Any:
    """A shallow copy with other parameters, buffers or constants. A new name becomes a buffer."""
    constants = {name: value for name, value in tensors.items() if name in program.constants}
    others = {name: value for name, value in tensors.items() if name not in constants}
    return with_parts(
        program, state_dict=program.state_dict | others, constants=program.constants | constants
    )


def backup(program: Any) -> Any:
    """A copy of the graph that passes can change freely. Weights are shared."""
    shared = {
        id(tensor): tensor for tensor in (*program.state_dict.values(), *program.constants.values())
    }
    shared |= {id(value): value for node in program.graph.nodes for value in node.meta.values()}
    return copy.deepcopy(program, shared)


def with_own_weights(program: Any) -> Any:
    """A pass that writes to a weight must not change the program that it is compared with."""
    held = program.state_dict, program.constants
    tensors = (value for part in held for value in part.values())
    computed = {id(v): v.detach().clone() for v in tensors if getattr(v, "grad_fn", None)}
    objects = {id(v): v for v in program.constants.values() if not isinstance(v, Tensor)}
    state_dict, constants = copy.deepcopy(held, computed | objects)
    return with_parts(program, state_dict=state_dict, constants=constants)


def snapshot(program: Any) -> Any:
    """A program or module that stays as it is while passes work in place. Tensors are shared."""
    if isinstance(program, ExportedProgram):
        return with_parts(
            with_tensors(program, {}),
            graph_module=snapshot(program.graph_module),
            graph_signature=copy.deepcopy(program.graph_signature),
        )
    graph = fx.Graph()
    twins: dict[fx.Node, fx.Node] = {}
    for node in program.graph.nodes:
        twins[node] = graph.node_copy(node, twins.__getitem__)
        twins[node].name = node.name
    module = fx.GraphModule(program, graph)
    for name, child in module.named_children():
        if isinstance(child, fx.GraphModule):
            setattr(module, name, snapshot(child))
    return module


def without_observers(prepared: fx.GraphModule) -> fx.GraphModule:
    module = snapshot(prepared)
    for graph in (part for part in module.modules() if isinstance(part, fx.GraphModule)):
        for node in graph.graph.find_nodes(op="call_module"):
            if hasattr(graph.get_submodule(node.target), "calculate_qparams"):
                node.replace_all_uses_with(node.args[0])
                graph.graph.erase_node(node)
        graph.recompile()
    return module


def own_copy(model: fx.GraphModule, same_tensors: bool = False) -> fx.GraphModule:
    """Metadata stays shared, since fake tensors belong to one mode."""
    shared = {id(value): value for node in model.graph.nodes for value in node.meta.values()}
    shared |= {id(value): value for value in model.meta.values()}
    # torch refuses to copy a tensor that was computed from a parameter, as folded constants are.
    held = (v for part in model.modules() for v in (*part.buffers(False), *vars(part).values()))
    shared |= {id(v): v.detach().clone() for v in held if getattr(v, "grad_fn", None)}
    shared |= {id(v): v for v in (*model.parameters(), *model.buffers()) if same_tensors}
    return copy.deepcopy(model, shared)


def programs_of(manager: Any) -> dict[str, Any]:
    """An edge program manager's programs by method. Empty for any other object."""
    return getattr(manager, "_edge_programs", {})


def constant_methods_of(manager: Any) -> dict[str, Any]:
    return dict(getattr(manager, "_config_methods", None) or {})


def with_programs(manager: Any, programs: Mapping[str, Any]) -> Any:
    """A manager that holds other programs. The user's own manager stays as it was."""
    if all(program is manager._edge_programs[name] for name, program in programs.items()):
        return manager
    return with_parts(manager, edge_programs=dict(programs))


def delegates_in(program: Any) -> list[Any]:
    module = getattr(program, "graph_module", program)
    return [part for part in module.modules() if hasattr(part, "processed_bytes")]
