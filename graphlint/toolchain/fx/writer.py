"""An edited mirror back to an fx graph, with its metadata and debug handles kept right."""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import torch
from torch import fx

from ...compat.internals import (
    VIEWS,
    attribute,
    detect_fake_mode,
    schema_of,
    tensor_metadata,
    tree_structure,
    tree_unflatten,
    with_graph,
)
from ...errors import Declined
from ...formats.graph_json import ARM_MARK
from ...ir.mirror import Mirror, Node, Ref
from ...ir.sizes import Symbolic, quotient, static
from .reader import argument_names, named_arguments, size_of, target_name

_INHERITED = ("stack_trace", "nn_module_stack", "debug_handle", "delegation_tag", "from_node")

_WORDS = ("dtype", "layout", "memory_format", "out_dtype")
_IN_TOSA = {"permute": "TRANSPOSE", "reshape": "RESHAPE", "identity": "IDENTITY"}


def module_for(mirror: Mirror, original: fx.GraphModule) -> fx.GraphModule:
    return _Writer(mirror, original).module()


def new_constants(mirror: Mirror) -> dict[str, torch.Tensor]:
    """The tensors that fixers have added. An exported program takes them before its other inputs."""
    values = {node.name: node.args["value"] for node in mirror.nodes if node.op == "const"}
    return {
        name: torch.frombuffer(bytearray(value.data), dtype=getattr(torch, value.dtype)).reshape(
            value.shape
        )
        for name, value in values.items()
    }


def write_marks(node: fx.Node, mirrored: Node) -> None:
    if mirrored.marks.keeps_initial:
        node.meta["et_init_buffer"] = True
    if mirrored.marks.tag is not None:
        node.meta["delegation_tag"] = mirrored.marks.tag
    else:
        node.meta.pop("delegation_tag", None)


class _Writer:
    def __init__(self, mirror: Mirror, original: fx.GraphModule) -> None:
        self.mirror, self.original = mirror, original
        self.graph = fx.Graph()
        self.made: dict[str, fx.Node] = {}
        self.attributes: dict[str, Any] = {}
        self.added: dict[str, torch.Tensor] = {}
        self.restrided: set[fx.Node] = set()
        self.sizes: dict[Any, Any] = {}
        values = [node.meta.get("val") for node in original.graph.nodes]
        marks = (node.meta.get("custom", {}).get(ARM_MARK) for node in original.graph.nodes)
        self.arm_mark = next((mark for mark in marks if mark and mark.get("quantized")), None)
        self.fake_mode = next(filter(None, map(detect_fake_mode, values)), None)
        self.in_tosa = {
            n.target for n in original.graph.nodes if str(target_name(n.target)).startswith("tosa.")
        }

    def module(self) -> fx.GraphModule:
        added, is_lifted = new_constants(self.mirror), self.mirror.origin is not self.original
        if is_lifted:
            self.constants(added, "placeholder")
        for old in self.original.graph.find_nodes(op="placeholder"):
            self.placeholder(old)
        if not is_lifted:
            self.constants(added, "get_attr")
        for node in self.mirror.nodes:
            if node.name not in self.made:
                self.made[node.name] = self.node(node)
            write_marks(self.made[node.name], node)
            self.mark_for_arm(self.made[node.name], node)
        self.output()
        return with_graph(self.original, self.graph, self.attributes, added)

    def constants(self, tensors: dict[str, torch.Tensor], kind: str) -> None:
        self.added = tensors
        for name, tensor in tensors.items():
            self.made[name] = self.graph.create_node(kind, name, name=name)
            self.set_value(self.made[name], self.mode().from_tensor(tensor, static_shapes=True))

    def mark_for_arm(self, new: fx.Node, node: Node) -> None:
        """New operators in a quantized graph are quantized, and Arm's partitioner must see them marked so."""
        is_new = node.origin is None and node.op not in ("quantize", "dequantize", "const")
        if self.arm_mark is not None and (is_new or node.marks.arm):
            new.meta["custom"] = {**new.meta.get("custom", {}), ARM_MARK: self.arm_mark}

    def placeholder(self, old: fx.Node) -> None:
        new = self.made[old.name] = self.graph.create_node(
            "placeholder", old.target, old.args, name=old.name
        )
        new.name, new.meta = old.name, dict(old.meta)
        node = self.mirror.by_name.get(old.name)
        if node and node.marks.conversion:
            with self.mode():
                self.set_value(
                    new,
                    torch.empty(static(node.shape) or (), dtype=getattr(torch, node.dtype or "")),
                )
            self.restrided.add(new)

    def output(self) -> None:
        old = self.original.graph.output_node()
        leaves = [self.made[v.name] if isinstance(v, Ref) else v for v in self.mirror.outputs]
        layout = tree_structure(old.args[0])
        same_count = layout.num_leaves == len(leaves)
        new = self.graph.output(tree_unflatten(leaves, layout) if same_count else tuple(leaves))
        new.meta = dict(old.meta)
        if "val" in new.meta:
            new.meta["val"] = fx.map_arg(new.args[0], lambda node: node.meta.get("val"))
            new.meta.pop("tensor_meta", None)

    def node(self, node: Node) -> fx.Node:
        new = self.copied(node) if node.origin is not None else self.built(node)
        is_new = node.origin is None or node.origin.name != node.name
        if (
            new.op == "call_function"
            and (is_new or not self.restrided.isdisjoint(new.all_input_nodes))
        ) or (
            node.origin is not None
            and any(
                _layout(a.meta.get("val")) != _layout(b.meta.get("val"))
                for a, b in zip(new.all_input_nodes, node.origin.all_input_nodes)
            )
        ):
            self.propagate(new, node)
        return new

    def copied(self, node: Node) -> fx.Node:
        old, operands = node.origin, iter(node.inputs)
        given = named_arguments(old)

        def operand(key: str, source: fx.Node) -> fx.Node:
            if source.op != "get_attr" or not isinstance(
                attribute(self.original, source.target), torch.nn.Module
            ):
                return self.made[next(operands)]
            inner = node.args.get(key)
            if isinstance(inner, Mirror) and inner.edit:
                self.attributes[str(source.target)] = module_for(inner, inner.origin)
            if source.name not in self.made:
                self.made[source.name] = self.graph.node_copy(source)
            return self.made[source.name]

        values = {key: fx.map_arg(value, partial(operand, key)) for key, value in given.items()}
        args = tuple(values.values())[: len(old.args)]
        new = self.graph.create_node(
            old.op, old.target, args, {k: values[k] for k in old.kwargs}, node.name
        )
        new.meta = dict(old.meta)
        return new

    def built(self, node: Node) -> fx.Node:
        like = node.marks.like
        meta = {key: like.meta[key] for key in _INHERITED if like and key in like.meta}
        target = self.operator(node.target)
        values = {key: self.value(key, value, node, meta) for key, value in node.args.items()}
        if node.op == "identity" and self.mirror.dialect == "edge" and self.has_dim_orders():
            target = self.operator("dim_order_ops._clone_dim_order.default")
        if self.in_tosa and node.op in _IN_TOSA:
            target, values = self.tosa_call(node, list(values.values()), meta)
        names = argument_names(target)
        keyword_only = (
            {a.name for a in schema_of(target).arguments if a.kwarg_only} if names else set()
        )
        count = 0
        for position, key in enumerate(values):
            if key in keyword_only or (
                names and key != names[position] and not key.startswith("arg")
            ):
                break
            count += 1
        args, kwargs = tuple(values.values())[:count], dict(list(values.items())[count:])
        new = self.graph.create_node("call_function", target, args, kwargs, node.name)
        new.meta = meta | (
            {"torch_fn": (node.name, f"OpOverload.{node.op}")}
            if self.mirror.dialect == "aten"
            else {}
        )
        return new

    def has_dim_orders(self) -> bool:
        """The edge dialect has its own clone, unless dim orders were switched off."""
        used = {target_name(node.target) for node in self.original.graph.nodes}
        return used.isdisjoint(("aten.clone.default", "aten._to_copy.default"))

    def operator(self, name: str) -> Any:
        if name == "getitem":
            return operator.getitem
        if self.mirror.dialect == "aten":
            return attribute(torch.ops, name)
        from ...compat.edge import ops

        return attribute(ops.edge, name)

    def tosa_call(self, node: Node, values: list[Any], meta: Any) -> tuple[Any, dict[str, Any]]:
        """Releases differ in which moves their TOSA dialect has; the graph shows which it uses."""
        from ...compat.edge import ops

        if not hasattr(ops.backend.tosa, "RESHAPE"):
            return self.operator(node.target), {f"arg{i}": value for i, value in enumerate(values)}
        if node.op == "reshape":
            values[1] = self.helper(ops.backend.tosa.CONST_SHAPE.default, (values[1],), meta)
        target = getattr(ops.backend.tosa, _IN_TOSA[node.op]).default
        return target, {f"arg{i}": value for i, value in enumerate(values)}

    def value(self, key: str, value: Any, node: Node, meta: Any) -> Any:
        if isinstance(value, Ref):
            return self.made[value.name]
        if isinstance(value, tuple):
            if node.op == "reshape" and sum(isinstance(size, Symbolic) for size in value) == 1:
                return [-1 if isinstance(size, Symbolic) else size for size in value]
            return [self.value(key, item, node, meta) for item in value]
        if isinstance(value, Symbolic):
            return self.symbolic(value, meta)
        if isinstance(value, str) and key in (*_WORDS, "device"):
            return torch.device(value) if key == "device" else getattr(torch, value)
        return value

    def symbolic(self, size: Symbolic, meta: Any) -> fx.Node:
        """A symbolic size as a product of the sizes of tensors that are there already."""
        if size in self.sizes:
            return self.sizes[size]
        rest, factors = size, []
        for node in list(self.made.values()):
            value = node.meta.get("val")
            for axis, extent in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
                while (
                    not isinstance(extent, int)
                    and (left := quotient(rest, size_of(extent)))
                    and left != rest
                ):
                    factors.append(self.helper(torch.ops.aten.sym_size.int, (node, axis), meta))
                    if isinstance(left, int):
                        terms = factors + [left] * (left != 1)
                        self.sizes[size] = reduce(
                            lambda a, b: self.helper(operator.mul, (a, b), meta), terms
                        )
                        return self.sizes[size]
                    rest = left
        raise Declined(f"the size {size} cannot be computed from the graph's tensors")

    def helper(self, target: Any, args: tuple[Any, ...], meta: Any) -> fx.Node:
        new = self.graph.create_node(
            "call_function", target, args, name=f"size_fix{len(self.graph.nodes)}"
        )
        new.meta = dict(meta)
        self.set_value(new, self.evaluate(new))
        return new

    def propagate(self, new: fx.Node, node: Node) -> None:
        """Recompute a node's fake value. A view that its operand's new strides rule out may copy."""
        old = _layout(new.meta.get("val"))
        if new.target in VIEWS:
            new.target = (
                new.target
                if new.args[0].meta["val"].is_contiguous()
                else torch.ops.aten.reshape.default
            )
        if self.in_tosa and node.shape is not None:
            with self.mode():
                value = torch.empty(
                    static(node.shape) or (), dtype=getattr(torch, node.dtype or "")
                )
        else:
            value = self.evaluate(new)
        self.set_value(new, value)
        if _layout(value) != old:
            self.restrided.add(new)

    def evaluate(self, node: fx.Node) -> Any:
        if node.op == "call_module":
            # An observer or a fake quantizer, whose result is like its operand.
            return self.value_of(node.all_input_nodes[0])
        if target_name(node.target) == "tosa.CONST_SHAPE.default":
            return node.args[0]
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.value_of)
        with self.mode(), torch.no_grad():
            return node.target(*args, **kwargs)

    def value_of(self, node: fx.Node) -> Any:
        if node.op != "get_attr" or node.name in self.added:
            # `convert_pt2e` records no value for the Q/DQ nodes that it adds.
            return node.meta["val"] if "val" in node.meta else self.evaluate(node)
        value = self.attributes.get(str(node.target)) or attribute(self.original, node.target)
        return (
            self.mode().from_tensor(value, static_shapes=True)
            if isinstance(value, torch.Tensor)
            else value
        )

    def mode(self) -> Any:
        if self.fake_mode is None:
            raise Declined("the graph has no fake tensors to compute shapes with")
        return self.fake_mode

    @staticmethod
    def set_value(node: fx.Node, value: Any) -> None:
        node.meta["val"] = value
        node.meta.pop("tensor_meta", None)
        if isinstance(value, torch.Tensor):
            node.meta["tensor_meta"] = tensor_metadata(value)


def _layout(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_layout(item) for item in value]
    return (
        (str(value.shape), str(value.stride()), value.dtype)
        if isinstance(value, torch.Tensor)
        else None
    )
