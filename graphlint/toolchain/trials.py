"""graphlint's own trial lowerings, which ask Arm's backend what it would do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ..formats.tosa import read_tosa
from ..ir.mirror import Node
from ..rules.support import Trial
from ..vela.oracle import Oracle
from .fx.reader import mirror_of
from .haste import retracing
from .patching import unhooked

_NO_WORK = ("input", "quantize", "dequantize", "getitem", "delegate")


def flat_inputs(module: fx.GraphModule, args: Any, kwargs: Any) -> list[Any]:
    """Copies of one call's arguments, in the order of the graph's placeholders."""
    layout = getattr(module, "_in_spec", None)
    names = layout.child(1).context if layout and kwargs else kwargs
    leaves = torch.utils._pytree.tree_leaves((args, [kwargs[name] for name in names]))
    return [leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def exported(module: fx.GraphModule, call: Sequence[Any]) -> Any:
    layout = getattr(module.graph._codegen, "pytree_info", None)
    args, kwargs = (
        torch.utils._pytree.tree_unflatten(call, layout.in_spec) if layout else (call, {})
    )
    return torch.export.export(module, tuple(args), kwargs)


def _is_work(node: Node) -> bool:
    return node.op not in _NO_WORK and "assert" not in node.op


def _partitioner(compile_spec: Any) -> Any:
    """It takes what Ethos-U's does, and stops short of Vela."""
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    return TOSAPartitioner(TosaCompileSpec(compile_spec.tosa_spec))


def lowered(program: Any, compile_spec: Any, oracle: Oracle | None) -> Trial:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    with unhooked(), retracing():
        edge = to_edge_transform_and_lower(
            program, partitioner=[_partitioner(compile_spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        ).exported_program()  # fmt: skip
    graphs = [
        bytes(m.processed_bytes)
        for m in edge.graph_module.children()
        if hasattr(m, "processed_bytes")
    ]
    prices = [oracle.try_price(read_tosa(graph)) if oracle else None for graph in graphs]
    cycles = sum(price.estimate.cycles for price in prices if price) if all(prices) else None
    return Trial(sum(map(_is_work, mirror_of(edge).nodes)), cycles)
