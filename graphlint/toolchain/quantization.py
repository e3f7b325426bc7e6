"""Quantizing an exported program, as graphlint's own commands and trials do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ..analysis.state import mutated
from .fx.reader import mirror_of


def quantized(program: Any, calls: Iterable[Any], quantizer: Any) -> Any:
    """Calls hold flat inputs."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    changing = mutated(mirror_of(program))
    state = {name: buffer.clone() for name, buffer in prepared.named_buffers() if name in changing}
    with torch.no_grad():
        for call in calls:
            args, kwargs = torch.utils._pytree.tree_unflatten(call, program.call_spec.in_spec)
            prepared(*args, **kwargs)
        for name, first in state.items():
            prepared.get_buffer(name).copy_(first)
    return torch.export.export(convert_pt2e(prepared), args, kwargs)
