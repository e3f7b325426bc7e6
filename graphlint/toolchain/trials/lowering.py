"""graphlint's own trial lowerings, which ask Arm's backend what it would do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ...compat.arm import tosa_partitioner
from ...compat.edge import edge_config, to_edge_transform_and_lower
from ...compat.internals import input_structure, tree_unflatten
from ...compat.patching import unhooked
from ...compat.programs import delegates_in
from ...compat.speedups import retracing
from ...formats.tosa import read_tosa
from ...ir.mirror import Node
from ...rules.support import Trial
from ...vela.oracle import Oracle
from ..fx.reader import mirror_of

_NO_WORK = ("input", "quantize", "dequantize", "getitem", "delegate")


def exported(module: fx.GraphModule, call: Sequence[Any]) -> Any:
    layout = input_structure(module)
    args, kwargs = tree_unflatten(call, layout) if layout else (call, {})
    with torch.no_grad():
        return torch.export.export(module, tuple(args), kwargs)


def is_work(node: Node) -> bool:
    return node.op not in _NO_WORK and "assert" not in node.op and "memory." not in node.target


def lowered(program: Any, compile_spec: Any, oracle: Oracle | None) -> Trial:
    with unhooked(), retracing():
        edge = to_edge_transform_and_lower(
            program, partitioner=[tosa_partitioner(compile_spec)], compile_config=edge_config()
        ).exported_program()
    graphs = [bytes(module.processed_bytes) for module in delegates_in(edge)]
    prices = [oracle.try_price(read_tosa(graph)) if oracle else None for graph in graphs]
    cycles = sum(price.estimate.cycles for price in prices if price) if all(prices) else None
    return Trial(sum(map(is_work, mirror_of(edge).nodes)), cycles)
