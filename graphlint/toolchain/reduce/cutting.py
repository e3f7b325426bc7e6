"""Cutting some operators out of a program, as a program of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ...analysis.state import constants, mutated_buffers
from ...errors import GraphlintError, first_line
from ...ir.mirror import Mirror, Node
from ..fx.cutting import Excerpt
from ..fx.execution import Runner
from ..fx.seeded import random_like, saved_inputs, seeded_inputs

_GLUE = ("input", "quantize", "dequantize", "getitem")


def operators(mirror: Mirror) -> list[Node]:
    return [node for node in mirror.nodes if node.op not in _GLUE and "assert" not in node.op]


class Cutter:
    """Q/DQ nodes and weights go with the operators that need them. What else they read is an input."""

    def __init__(self, mirror: Mirror, keep_weights: bool) -> None:
        if mirror.nested:
            raise GraphlintError("programs with cond or while_loop cannot be reduced")
        self.mirror, self.keep_weights = mirror, keep_weights
        self.units = [node.name for node in operators(mirror)]
        #: The code that makes each stand-in of the latest cut, by the tensor's name there.
        self.recipes: dict[str, str] = {}
        runner = Runner(mirror, watched=mirror.by_name.keys())
        try:
            runner.call(saved_inputs(mirror) or seeded_inputs(mirror, "normal"))
        except Exception as error:
            raise GraphlintError(f"the program does not run: {first_line(error)}") from error
        self.values = runner.seen

    def cut(self, units: Sequence[str]) -> Any:
        """The exported program for these operators, or None if torch cannot make one."""
        body, border = self._closure(set(units))
        self.recipes, names = {}, {node: f"input_{at}" for at, node in enumerate(border)}
        inputs = tuple(self._example(node, name) for node, name in names.items())
        stored = {
            node: f"stored_{at}" for at, node in enumerate(n for n in body if n.op == "input")
        }
        small = Excerpt(names, {node: (name, self._example(node, name)) for node, name in stored.items()})  # fmt: skip
        small.add((node for node in body if node not in stored), kept_metadata="custom")
        ends = (
            n for n in body if n.name in self.mirror.returned or not small.copies[n.origin].users
        )
        results = [small.copies[n.origin] for n in ends if n.shape is not None and n.op != "copy_"]
        try:
            with fx.traceback.preserve_node_meta():
                return torch.export.export(_Interpreted(small.module(results)), inputs)
        except Exception:
            return None

    def _example(self, node: Node, name: str) -> Any:
        value = self.values[node.name]
        if not isinstance(value, torch.Tensor):
            return value
        is_setting = node.name in constants(self.mirror) and value.numel() == 1
        if self.keep_weights or is_setting:
            return value.clone().contiguous()
        value, self.recipes[name] = random_like(value, node.name)
        return value

    def _closure(self, units: set[str]) -> tuple[list[Node], list[Node]]:
        mirror, inside = self.mirror, set(units)
        for node in mirror.nodes:
            follows = node.op in ("quantize", "getitem") and node.inputs[0] in inside
            inside.update([node.name] if follows else [])
        state = {node.name for node in mutated_buffers(mirror).values()}
        border: dict[str, None] = {}
        for node in reversed(mirror.nodes):
            for source in mirror.operands(node) if node.name in inside else ():
                is_stored = source.op == "input" and (
                    source.name in constants(mirror) or source.name in state
                )
                if is_stored or source.op in ("quantize", "dequantize"):
                    inside.add(source.name)
                elif source.name not in inside:
                    border[source.name] = None
        # A quantized result leaves as the model's own do: through a dequantize node.
        for node in [n for n in mirror.nodes if n.op == "quantize" and n.name in inside]:
            users = mirror.users(node)
            leaving = [user for user in users if user.name in mirror.returned]
            unread = users[:1] if inside.isdisjoint(user.name for user in users) else []
            inside.update(user.name for user in leaving or unread if user.op == "dequantize")
        body = [node for node in mirror.nodes if node.name in inside]
        return body, [node for node in mirror.nodes if node.name in border]


class _Interpreted(torch.nn.Module):
    """Exporting through an interpreter keeps each node's `custom` metadata."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        self.part = module

    def forward(self, *inputs: Any) -> Any:
        return fx.Interpreter(self.part).run(*inputs)
