"""Keeping the user's source line where a pass puts new operators in place of one, and drops it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import fx

from ..ir.source import locate
from .patching import intercepted


def keeping_lines() -> AbstractContextManager[None]:
    return intercepted(fx.Graph.erase_node, _erase)


def _erase(original: Callable[..., None], graph: fx.Graph, to_erase: fx.Node) -> Any:
    """The new operators stand right before the old one."""
    new = to_erase.prev
    while _has_line(to_erase) and new.op == "call_function" and not _has_line(new):
        traces = (node.meta.get("stack_trace") or "" for node in (to_erase, new))
        new.meta["stack_trace"] = "\n".join(traces)
        new = new.prev
    return original(graph, to_erase)


def _has_line(node: fx.Node) -> bool:
    source = locate(node.meta.get("stack_trace") or "", "")
    return bool(source and source.file)
