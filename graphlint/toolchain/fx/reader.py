"""Mirrors of live fx graphs."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ...compat.internals import (
    HigherOrderOperator,
    attribute,
    is_composite,
    schema_of,
    shares_memory,
    tree_leaves,
    unset_fake_temporarily,
)
from ...formats.graph_json import ARM_MARK, INPUT_ROLES, OUTPUT_ROLES
from ...formats.vela_blob import describe_delegate
from ...ir import sizes
from ...ir.mirror import (
    Marks,
    Mirror,
    Node,
    Ref,
    Spec,
    bound_by_position,
    dim_order_of,
    plain_specs,
)
from ...ir.operators import canonical, may_alias, may_share
from ...ir.source import Source, locate

#: The key in a node's metadata for `Marks.lineage`.
LINEAGE = "graphlint_lineage"
#: On a delegate's nodes: the method that it was cut from.
METHOD = "graphlint_method"


def mirror_of(
    program: ExportedProgram | fx.GraphModule, stage: str | None = None, name: str = "forward"
) -> Mirror:
    if isinstance(program, fx.GraphModule):
        return mirror_graph(program, stage, name)
    stage = stage or ("edge" if program.dialect == "EDGE" else None)
    stored = {**program.state_dict, **program.constants}
    mirror = mirror_graph(program.graph_module, stage, name, program.graph_signature, stored)
    dialect = "edge" if program.dialect == "EDGE" else mirror.dialect
    return replace(mirror, dialect=dialect, origin=program)


def mirror_graph(
    module: fx.GraphModule, stage: str | None = None, name: str = "forward", signature: Any = None,
    stored: Mapping[str, Any] | None = None,
) -> Mirror:  # fmt: skip
    """Without a signature, a module's attributes count as its parameters and buffers."""
    nodes: list[Node] = []
    outputs: tuple[Any, ...] = ()
    inputs: list[Spec] = []
    for node in module.graph.nodes:
        if node.op == "output":
            outputs = tuple(_argument(leaf, module, stage) for leaf in output_leaves(node))
        elif not _is_argument(node, module):
            mirrored = _node(node, module, stage)
            if mirrored.inputs and may_share(mirrored) and not may_alias(mirrored):
                mirrored = mirrored.marked(is_alias=_gives_a_view(node))
            nodes.append(mirrored)
            if node.op == "get_attr":
                is_trained = getattr(attribute(module, node.target), "requires_grad", False)
                inputs.append(
                    Spec("parameter" if is_trained else "buffer", node.name, str(node.target))
                )
            elif mirrored.op == "input":
                inputs.append(Spec("user", node.name))
    specs = tuple(inputs), plain_specs(v if isinstance(v, Ref) else 0 for v in outputs)
    if signature is not None:
        specs = (
            bound_by_position(_specs(signature.input_specs, INPUT_ROLES), nodes),
            _specs(signature.output_specs, OUTPUT_ROLES),
        )
    if stored:
        tensors = {s.name: stored[s.target or ""] for s in specs[0] if s.target in stored}
        nodes = [
            replace(n, read=partial(_tensor_bytes, tensors[n.name])) if n.name in tensors else n
            for n in nodes
        ]
    targets = {node.origin.target for node in nodes if node.origin.op == "call_function"}
    edge = any(hasattr(target, "to_out_variant") for target in targets)
    tosa = any(target_name(target).startswith("tosa.") for target in targets)
    stage = stage or ("tosa" if tosa else "edge" if edge else "export")
    dialect = "edge" if edge or stage != "export" else "aten"
    return Mirror(stage, dialect, nodes, outputs, *specs, name=name, origin=module)


def _gives_a_view(node: fx.Node) -> bool:
    """Schemas do not say it of operators that are made of others, such as `einsum`, so tensors are asked."""
    if not is_composite(target := node.target):
        return False
    try:
        with unset_fake_temporarily():
            fakes = {source: source.meta["val"] for source in node.all_input_nodes}
            empty = {
                source: torch.empty_strided(*map(_hints, (v.shape, v.stride())), dtype=v.dtype, device="meta")
                for source, v in fakes.items()
            }  # fmt: skip
            args, kwargs = fx.map_arg((node.args, node.kwargs), empty.__getitem__)
            return bool(shares_memory(target(*args, **kwargs), empty[node.all_input_nodes[0]]))
    except (AttributeError, KeyError, RuntimeError, TypeError):
        # It then stays an operator that may be a view, which no fix counts on either way.
        return False


def _hints(sizes: Any) -> list[int]:
    return [size if isinstance(size, int) else size.node.hint for size in sizes]


def output_leaves(output: fx.Node) -> list[Any]:
    return list(tree_leaves(output.args[0]))


def _is_argument(node: fx.Node, module: fx.GraphModule) -> bool:
    """Branches and delegates are arguments of their call, and constant inputs are no values."""
    if node.op == "get_attr":
        return isinstance(attribute(module, node.target), torch.nn.Module)
    literal = isinstance(node.meta.get("val", node), int | float | str | None)
    return node.op == "placeholder" and literal and not node.users


def _specs(specs: Any, roles: Mapping[str, str]) -> tuple[Spec, ...]:
    def name(argument: Any) -> str | None:
        return None if type(argument).__name__ == "ConstantArgument" else str(argument.name)

    return tuple(
        Spec(roles.get(s.kind.name.lower(), "other"), name(s.arg), s.target) for s in specs
    )


@cache
def target_name(target: Any) -> str:
    if target is operator.getitem:
        return "getitem"
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.__name__}"
    schema = schema_of(target)
    if schema is not None:
        return f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
    module = str(getattr(target, "__module__", "python")).lstrip("_")
    return f"{module}.{getattr(target, '__name__', target)}"


@cache
def _effects(target: Any) -> dict[str, Any]:
    schema = schema_of(target)
    aliases = [argument.alias_info for argument in schema.arguments] if schema is not None else []
    writes = sum(bool(alias and alias.is_write) for alias in aliases)
    # Only the first operand of an in-place operator is known to be the one that it writes.
    is_first = writes == 1 and aliases[0] is not None and aliases[0].is_write
    return {"writes": 1 if is_first else 2 * writes, "is_view": any(aliases)}


@cache
def argument_names(target: Any) -> tuple[str, ...]:
    schema = schema_of(target)
    return tuple(argument.name for argument in schema.arguments) if schema is not None else ()


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """A call's arguments in the order of its schema."""
    names = argument_names(node.target) if node.op == "call_function" else ()
    given = {names[i] if i < len(names) else f"arg{i}": value for i, value in enumerate(node.args)}
    return given | {key: node.kwargs[key] for key in (*names, *node.kwargs) if key in node.kwargs}


def _shape_before(node: Any, module: fx.GraphModule) -> Any:
    """`convert_pt2e` records no value for the Q/DQ nodes that it adds."""
    while "val" not in node.meta and node.all_input_nodes and "quantize" in str(node.target):
        node = node.all_input_nodes[0]
    value = attribute(module, node.target) if node.op == "get_attr" else node.meta.get("val")
    return tuple(map(size_of, value.shape)) if isinstance(value, torch.Tensor) else None


def _node(node: fx.Node, module: fx.GraphModule, stage: str | None) -> Node:
    meta, fields = node.meta, dict[str, Any]()
    target, value = "input", meta.get("val")
    special_type = meta.get("tosa_special_dtype")
    marks = Marks(
        tag=meta.get("delegation_tag"),
        handle=meta.get("debug_handle"),
        lineage=meta.get(LINEAGE),
        keeps_initial=bool(meta.get("et_init_buffer")),
        special_type=None if special_type is None else str(special_type),
    )
    if node.op == "get_attr":
        value = attribute(module, node.target)
        fields["read"] = partial(_tensor_bytes, value)
    elif node.op != "placeholder":
        target = target_name(node.target) if node.op == "call_function" else f"python.{node.target}"
        args, arm = named_arguments(node), (meta.get("custom") or {}).get(ARM_MARK)
        is_delegate = canonical(target) == "delegate"
        marks = replace(
            marks,
            **_effects(node.target),
            call=(meta.get("torch_fn") or [None])[0],
            arm=None if arm is None else bool(arm.get("quantized")),
            delegate=_delegate(attribute(module, args.pop("arg0").target)) if is_delegate else None,
        )
        fields["args"] = {key: _argument(given, module, stage) for key, given in args.items()}
        fields["source"] = source_of(meta)
    if value is None and canonical(target) in ("quantize", "dequantize"):
        fields["shape"] = _shape_before(node, module)
    if isinstance(value, torch.Tensor):
        fields |= {"shape": tuple(map(size_of, value.shape)), "dtype": _word(value.dtype)}
        if value.layout == torch.strided:
            fields["dim_order"] = dim_order_of(fields["shape"], map(size_of, value.stride()))
    return Node(node.name, canonical(target), target, marks=marks, origin=node, **fields)


def source_of(meta: Mapping[str, Any]) -> Source | None:
    modules = list((meta.get("nn_module_stack") or {}).values())
    return locate(meta.get("stack_trace") or "", str(modules[-1][0]) if modules else "")


def size_of(size: int | torch.SymInt) -> sizes.Size:
    return size if isinstance(size, int) else sizes.parse(_expression_text(size.node.expr))


@cache
def _expression_text(expression: Any) -> str:
    import sympy

    return str(sympy.srepr(expression))


def _word(value: Any) -> str:
    return str(value).removeprefix("torch.")


def _argument(value: Any, module: fx.GraphModule, stage: str | None) -> Any:
    if isinstance(value, fx.Node):
        if value.op == "get_attr" and isinstance(
            inner := attribute(module, value.target), fx.GraphModule
        ):
            return mirror_graph(inner, stage, str(value.target))
        return Ref(value.name)
    if isinstance(value, list | tuple):
        return tuple(_argument(item, module, stage) for item in value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return _word(value)
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, torch.SymInt):
        return size_of(value)
    return value if isinstance(value, int | float | complex | str | None) else f"object {id(value)}"


def _delegate(lowered: Any) -> Any:
    specs = {spec.key: bytes(spec.value) for spec in lowered.compile_specs}
    return describe_delegate(lowered.backend_id, specs, memoryview(bytes(lowered.processed_bytes)))


def _tensor_bytes(tensor: Any) -> bytes | None:
    if (
        not isinstance(tensor, torch.Tensor)
        or tensor.is_meta
        or type(tensor).__name__ == "FakeTensor"
    ):
        return None
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return bytes(flat.clone().view(torch.uint8).numpy().tobytes()) if flat.numel() else None
