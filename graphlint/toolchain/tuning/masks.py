"""Giving a float graph's attention masks a value that a softmax's scale can hold."""

from __future__ import annotations

import torch
from torch import fx

from ...compat.internals import attribute
from ...ir.operators import DATA_MOVEMENT, SHAPE_READERS, VIEWS, canonical
from ..fx.reader import target_name

#: No score is this far below zero unless a mask has put it there.
HUGE = 100.0
_SPREADS_A_MASK = DATA_MOVEMENT | VIEWS | SHAPE_READERS | {
    "add", "sub", "rsub", "mul", "where", "masked_fill", "minimum", "maximum", "clamp", "clamp_min",
    "full", "scalar_tensor", "_to_copy", "triu", "tril", "fill", "baddbmm", "neg",
}  # fmt: skip
_TAKES_SIZES = DATA_MOVEMENT | VIEWS | {"triu", "tril"}


def _op(node: fx.Node) -> str:
    return (
        canonical(target_name(node.target)).removesuffix("_")
        if node.op == "call_function"
        else node.op
    )


def soften(
    module: fx.GraphModule, maskings: set[str], depth: float, inputs: dict[str, float]
) -> None:
    """Limit the huge constants behind some masking operators. `inputs` has each input's lowest value."""
    cone = [node for node in module.graph.nodes if node.name in maskings]
    for node in cone:
        cone += [n for n in node.all_input_nodes if n not in cone and _op(node) in _SPREADS_A_MASK]
    for node in cone:
        if node.op == "get_attr":
            _limit_tensor(module, node, depth)
        elif node.op == "placeholder" and -(2**20) < inputs.get(node.name, 0) <= -HUGE:
            _scale_input(module, node, depth / -inputs[node.name], cone)
        elif _op(node) in _SPREADS_A_MASK - _TAKES_SIZES:
            node.args = tuple(_limited(value, depth) for value in node.args)
    module.recompile()


def _limited(value: object, depth: float) -> object:
    is_huge = isinstance(value, float | int) and abs(value) >= HUGE
    return (depth if value > 0 else -depth) if is_huge and isinstance(value, float | int) else value


def _limit_tensor(module: fx.GraphModule, node: fx.Node, depth: float) -> None:
    tensor = attribute(module, node.target)
    if (
        isinstance(tensor, torch.Tensor)
        and tensor.is_floating_point()
        and (tensor.abs() >= HUGE).any()
    ):
        limited = torch.where(tensor.abs() >= HUGE, tensor.sign() * depth, tensor).detach()
        module.register_buffer(name := f"{node.name}_softened", limited)
        node.target = name


def _scale_input(module: fx.GraphModule, node: fx.Node, factor: float, cone: list[fx.Node]) -> None:
    """A mask that the caller passes in holds zeros and one huge value."""
    module.register_buffer(name := f"{node.name}_softening", torch.tensor(factor))
    with module.graph.inserting_after(module.graph.find_nodes(op="placeholder")[-1]):
        gain = module.graph.get_attr(name)
    with module.graph.inserting_after(gain):
        scaled = module.graph.call_function(torch.ops.aten.mul.Tensor, (node, gain))
    gain.meta["val"], scaled.meta["val"] = node.meta["val"].new_empty(()), node.meta["val"]
    for user in (user for user in list(node.users) if user in cone):
        user.replace_input_with(node, scaled)
