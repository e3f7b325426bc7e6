"""What a fix has done to a mirror, beside changing its nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .choices import Proposal
from .grid import Grid

#: How the caller has to convert a value from now on: an order of its axes, or a quantization.
Conversion = tuple[int, ...] | Grid


@dataclass(frozen=True)
class Edit:
    #: The value that now stands for each one that is gone.
    replaced: Mapping[str, str] = field(default_factory=dict)
    #: The old slot of each output.
    output_order: tuple[int, ...] | None = None
    converted_outputs: Mapping[int, Conversion] = field(default_factory=dict)
    #: New contents for buffers, by their names.
    restored: Mapping[str, bytes] = field(default_factory=dict)
    #: Whether the tags mean nothing until the partitioner has run again.
    stale_tags: bool = False
    #: Whether new TOSA operators are meant to give other bits, which are nearer to the source's.
    corrects_results: bool = False
    #: By a tensor's name, the channels that are gone for being constant. The proof checks that they are.
    constant_channels: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: Further options for Vela. Once they are chosen, even as none, memory is settled.
    vela_options: tuple[str, ...] | None = None
    #: Ways to take the lowering's step again, the most promising first.
    proposals: tuple[Proposal, ...] = ()

    def then(self, later: Edit) -> Edit:
        """Both edits, without their replacements, which only an editor can resolve."""
        orders = self.output_order, later.output_order
        both = tuple(orders[0][slot] for slot in orders[1]) if orders[0] and orders[1] else None
        return Edit(
            output_order=both or orders[0] or orders[1],
            converted_outputs={**self.converted_outputs, **later.converted_outputs},
            restored={**self.restored, **later.restored},
            stale_tags=self.stale_tags or later.stale_tags,
            corrects_results=self.corrects_results or later.corrects_results,
            constant_channels={**self.constant_channels, **later.constant_channels},
            vela_options=self.vela_options if later.vela_options is None else later.vela_options,
            proposals=self.proposals + later.proposals,
        )
