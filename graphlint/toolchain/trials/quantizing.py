"""Quantizing exported programs, as graphlint's own commands and trials do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from ...analysis.state import mutated_buffers
from ...compat.internals import set_attribute, tree_unflatten
from ...compat.quantizer import convert_pt2e, prepare_pt2e, share_range
from ..fx.reader import mirror_of
from ..fx.sharing import buffers_of

#: A method's name, and its flat inputs.
NamedCall = tuple[str, Sequence[Any]]


def quantized(
    programs: Mapping[str, Any],
    calls: Iterable[NamedCall],
    quantizer: Callable[[], Any],
    prepare: Callable[[Any, Any], Any] = prepare_pt2e,
    convert: Callable[[Any], Any] = convert_pt2e,
) -> dict[str, Any]:
    """Every method is calibrated before any is converted, since they may share state."""
    modules = {name: program.module(check_guards=False) for name, program in programs.items()}
    prepared = {name: prepare(module, quantizer()) for name, module in modules.items()}
    targets = {t for program in programs.values() for t in mutated_buffers(mirror_of(program))}
    _share_again(programs, prepared, targets)
    buffers = [b for m in prepared.values() for name, b in m.named_buffers() if name in targets]
    first, examples = [buffer.clone() for buffer in buffers], {}
    with torch.no_grad():
        for name, call in calls:
            layout = programs[name].call_spec.in_spec
            args, kwargs = examples[name] = tree_unflatten(call, layout)
            prepared[name](*args, **kwargs)
        for buffer, contents in zip(buffers, first):
            buffer.copy_(contents)
    for target in targets:
        share_range(list(prepared.values()), target)
    converted = {name: convert(module) for name, module in prepared.items()}
    # State that a float operator writes would get a gradient, which `to_executorch` refuses.
    with torch.no_grad():
        return {name: torch.export.export(m, *examples[name]) for name, m in converted.items()}


def _share_again(
    programs: Mapping[str, Any], prepared: Mapping[str, Any], targets: set[str]
) -> None:
    """Each prepared module has copies of the buffers, so one method would not see another's writes."""
    copies: dict[int, Any] = {}
    for name, module in prepared.items():
        sources = buffers_of(mirror_of(programs[name]))
        for target in targets & dict(module.named_buffers()).keys():
            first = copies.setdefault(id(sources[target]), module.get_buffer(target))
            set_attribute(module, target, first)
