"""Shortcuts for the plain arguments that an `ExportPass` walks several times for each node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.utils import _pytree as pytree

_SCALARS = frozenset((int, float, bool, str, type(None), torch.dtype))
_SEQUENCES, _MAPPINGS = (tuple, list, immutable_list), (dict, immutable_dict)


def _tree_map(change: Callable[[Any], Any], tree: Any) -> Any:
    kind = type(tree)
    if kind in _SEQUENCES:
        return kind([_tree_map(change, item) for item in tree])
    if kind in _MAPPINGS:
        return kind({key: _tree_map(change, item) for key, item in tree.items()})
    is_leaf = kind not in pytree.SUPPORTED_NODES and not issubclass(kind, tuple)
    return change(tree) if is_leaf else pytree.tree_map(change, tree)


def _tree_map_only(kind: type, change: Callable[[Any], Any], tree: Any) -> Any:
    return _tree_map(lambda leaf: change(leaf) if isinstance(leaf, kind) else leaf, tree)


def _tree_iter(tree: Any) -> Iterable[Any]:
    if (kind := type(tree)) in _SCALARS or kind is fx.Node:
        return (tree,)
    if kind in _SEQUENCES or kind in _MAPPINGS:
        items = tree.values() if kind in _MAPPINGS else tree
        return [leaf for item in items for leaf in _tree_iter(item)]
    return pytree.tree_iter(tree)


@cache
def _quick_pytree() -> SimpleNamespace:
    return SimpleNamespace(
        **vars(pytree)
        | {"tree_map": _tree_map, "tree_map_only": _tree_map_only, "tree_iter": _tree_iter}
    )


class _Described(NamedTuple):
    """A pass keeps each node's text for its error messages."""

    node: fx.Node

    def __str__(self) -> str:
        return str(self.node.format_node())


def pass_shortcuts() -> Iterator[tuple[Any, str, Any]]:
    passes = import_module("executorch.exir.pass_base")
    for module in (passes, import_module("torch._export.pass_base")):
        yield module, "pytree", _quick_pytree()

    # Each new node's arguments are searched for a symbol, to warn of it.
    yield fx.graph, "pytree", _quick_pytree()

    def run_node(self: Any, node: fx.Node) -> Any:
        self.node, self.callback.node_debug_str = node, _Described(node)
        return fx.Interpreter.run_node(self, node)

    yield passes._ExportPassBase.ExportInterpreter, "run_node", run_node

    tracer = passes.ExportPass.ExportTracer
    create_arg = inspect.unwrap(tracer.create_arg)

    @wraps(create_arg)
    def plain_arg(self: Any, value: Any) -> Any:
        kind = type(value)
        return (
            value
            if kind in _SCALARS
            else value.node
            if kind is fx.Proxy
            else create_arg(self, value)
        )

    yield tracer, "create_arg", plain_arg
