"""A small program as a Python script that needs only torch and ExecuTorch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import fx

from ...backend import for_target
from ...formats.graph_json import ARM_MARK
from ...ir.mirror import Mirror, Node
from ...settings import Settings

_HEAD = """\
# This program shows {description}
import torch
import torch.ao.quantization.fx._decomposed  # registers the quantize operators
from torch.fx.traceback import annotate, preserve_node_meta

aten, quantized_decomposed = torch.ops.aten, torch.ops.quantized_decomposed
QUANTIZED = {{"{mark}": {{"quantized": True}}}}


def seed(number):
    return torch.Generator().manual_seed(number)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
"""
_LOWERING = """
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
{tools}config = EdgeCompileConfig(_check_ir_validity=False)
edge = to_edge_transform_and_lower(program, passes or None, partitioners, compile_config=config)
edge.to_executorch()
"""


def as_script(
    mirror: Mirror, settings: Settings, description: str, recipes: Mapping[str, str]
) -> str:
    head = _HEAD.format(description=ascii(description)[1:-1][:200], mark=ARM_MARK)
    text = head + "".join(f"{line}\n" for line in _model(mirror, recipes))
    tools = settings.target and for_target(settings.target).script(settings)
    return text + (_LOWERING.format(tools=tools) if tools else "print(program)\n")


def _model(mirror: Mirror, recipes: Mapping[str, str]) -> Iterator[str]:
    program = mirror.origin
    stored = {**program.state_dict, **program.constants}
    names = {}
    for spec in (spec for spec in mirror.input_specs if spec.target):
        name = (spec.target or "").rpartition(".")[2]
        names[spec.name] = f"self.{name}"
        yield f'        self.register_buffer("{name}", {recipes.get(name) or _literal(stored[spec.target], {})})'
    yield f"\n    def forward(self, {', '.join(node.name for node in mirror.user_inputs)}):"
    for node in (node for node in mirror.nodes if node.op != "input"):
        if node.marks.arm:
            yield "        with annotate(QUANTIZED):"
        yield f"{' ' * (12 if node.marks.arm else 8)}{node.name} = {_call(node, names)}"
    yield f"        return {_literal(tuple(program.graph.output_node().args[0]), names)}\n\n\ninputs = ("
    for index, value in enumerate(program.example_inputs[0]):
        yield f"    {recipes.get(f'input_{index}') or _literal(value, {})},"
    yield ")\nwith preserve_node_meta():\n    program = torch.export.export(Model(), inputs)"


def _call(node: Node, names: Mapping[Any, str]) -> str:
    args = [_literal(value, names) for value in node.origin.args]
    if node.op == "getitem":
        return f"{args[0]}[{args[1]}]"
    args += [f"{key}={_literal(value, names)}" for key, value in node.origin.kwargs.items()]
    prefix = "" if node.target.startswith(("aten.", "quantized_decomposed.")) else "torch.ops."
    return f"{prefix}{node.target}({', '.join(args)})"


def _literal(value: Any, names: Mapping[Any, str]) -> str:
    if isinstance(value, fx.Node):
        return names.get(value.name, value.name)
    if isinstance(value, torch.Tensor):
        return f"torch.tensor({_literal(value.tolist(), names)}, dtype={value.dtype})"
    if isinstance(value, list | tuple):
        items = ", ".join(_literal(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return f"torch.device({str(value)!r})" if isinstance(value, torch.device) else repr(value)
