"""The private parts of torch that graphlint needs. They are the same from torch 2.10 to 2.15."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.passes.shape_prop import _extract_tensor_metadata as tensor_metadata
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)

__all__ = [
    "TorchDispatchMode", "detect_fake_mode", "tensor_metadata", "tree_flatten", "tree_leaves",
    "tree_map_only", "tree_structure", "tree_unflatten", "unset_fake_temporarily",
]  # fmt: skip

HigherOrderOperator = torch._ops.HigherOrderOperator
VIEWS = torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default
shares_memory = torch._C._is_alias_of


def attribute(module: Any, path: Any) -> Any:
    return operator.attrgetter(path)(module)


def set_attribute(module: Any, path: str, value: Any) -> None:
    owner, _, name = path.rpartition(".")
    setattr(attribute(module, owner) if owner else module, name, value)


def aten_operator(target: Any) -> Any:
    """The torch operator behind an edge operator. Any other target is returned as it is."""
    return getattr(target, "_op", target)


def schema_of(target: Any) -> Any:
    return getattr(aten_operator(target), "_schema", None) or getattr(target, "_schema", None)


def is_composite(target: Any) -> bool:
    """Whether torch computes an operator by calling others, as it does `einsum`."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return isinstance(target, torch._ops.OpOverload) and target.has_kernel_for_dispatch_key(key)


def input_structure(module: fx.GraphModule) -> Any:
    """How a module nests its `(args, kwargs)`, or None if it takes flat inputs."""
    layout = getattr(module.graph._codegen, "pytree_info", None)
    return layout and layout.in_spec


def with_graph(
    original: fx.GraphModule, graph: fx.Graph, modules: Mapping[str, Any],
    buffers: Mapping[str, Any],
) -> fx.GraphModule:  # fmt: skip
    """A module that is called like `original`, with another graph and further attributes."""
    graph.set_codegen(copy.deepcopy(original.graph._codegen))
    root = copy.copy(original)
    root._modules, root._buffers = {**root._modules, **modules}, {**root._buffers, **buffers}
    module = fx.GraphModule(root, graph)
    module.meta.update(original.meta)
    return module
