"""Calibrating several methods on the buffers that they share in the source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...compat.internals import set_attribute
from ...compat.quantizer import share_range
from ..fx.execution import storage_of


@dataclass(eq=False)
class Member:
    """A prepared module. `sources` are its buffers before `prepare_pt2e` copied them."""

    module: Any
    sources: Mapping[str, Any]
    written: Sequence[str]
    #: Its operators. The same method, prepared twice, is another try and no partner.
    outline: Any
    #: Once it is converted: its state as calibration left it.
    last_state: dict[str, Any] | None = None


@dataclass
class SharedCalibration:
    members: list[Member] = field(default_factory=list)
    #: The buffers that have been made one, with the modules that hold each.
    _joined: dict[str, list[Member]] = field(default_factory=dict)

    def separate(self, member: Member) -> list[str]:
        """The buffers of which it has a copy, where it shares them with another method in the source."""
        return [
            target
            for target in dict(member.module.named_buffers())
            for other in self._sharing(member, target)[:1]
            if other.last_state is not None
            or other.module.get_buffer(target) is not member.module.get_buffer(target)
        ]

    def join(self, member: Member, targets: Sequence[str]) -> None:
        for target in targets:
            others = self._sharing(member, target)
            waiting = [member, *(other for other in others if other.last_state is None)]
            tensor = member.module.get_buffer(target)
            for state in filter(None, (other.last_state for other in others)):
                with torch.no_grad():
                    tensor.copy_(state[target])
            for holder in waiting:
                set_attribute(holder.module, target, tensor)
            self._joined[target] = waiting

    def converting(self, member: Member) -> None:
        """State that is written in one scale and read in another is rounded twice in every call."""
        buffers = dict(member.module.named_buffers())
        member.last_state = {t: buffers[t].clone() for t in self._written() & buffers.keys()}
        for target in [target for target, holders in self._joined.items() if member in holders]:
            share_range([holder.module for holder in self._joined.pop(target)], target)

    def _written(self) -> set[str]:
        return {target for member in self.members for target in member.written}

    def _sharing(self, member: Member, target: str) -> list[Member]:
        source = storage_of(member.sources.get(target)) if target in self._written() else None
        return [
            other
            for other in self.members
            if source and storage_of(other.sources.get(target)) == source
            and target in (other.last_state or dict(other.module.named_buffers()))
            and other.outline != member.outline
        ]  # fmt: skip
