"""The calls that the programs of a lowering are compared on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ...analysis.state import mutated_buffers
from ...ir.call import Call
from ...ir.mirror import Mirror
from .rebuilding import adapted
from .seeded import drawn, saved_inputs, seeded_inputs

#: How many of the user's calls are taken, and how many seeded ones are added.
_USUAL, _WITH_STATE, _THOROUGH = (1, 1), (2, 2), (8, 4)


class Inputs:
    """Passes rename inputs and drop examples, so a call serves every program whose types it fits."""

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        #: Calls that the user has named for this, all of which are taken.
        self.given: list[Call] = []
        self._seen: list[Call] = []
        #: The latest examples of a program, for the later ones that have lost them.
        self._examples: list[Call] = []
        self.most_known = _THOROUGH[0]

    def remember(self, calls: Iterable[Call]) -> None:
        self._seen[:0] = list(calls)[: self.most_known]

    def convert(self, old: Mirror, edited: Mirror) -> None:
        """The known calls also serve a program whose calling convention a fix has changed."""
        changes = [node.marks.conversion for node in edited.user_inputs]
        if not any(changes):
            return
        model = list(seeded_inputs(old, "normal").values())
        for calls in (self.given, self._seen):
            own = [call for call in calls if _fits(call, model, old)]
            others = [call for call in calls if not _fits(call, model, old)]
            calls[:] = [list(map(adapted, call, changes)) for call in own] + own + others

    def known(self, mirror: Mirror, most: int) -> list[Call]:
        """The user's own calls that fit, or else the program's example."""
        model = list(seeded_inputs(mirror, "normal").values())
        examples: list[Call] = [
            list(saved.values()) for saved in filter(None, [saved_inputs(mirror)])
        ]
        self._examples = [*examples, *self._examples][: self.most_known]
        examples = examples or [call for call in self._examples if _fits(call, model)][:1]
        given = [call for call in self.given if _fits(call, model, mirror)]
        return given or [call for call in self._seen if _fits(call, model)][:most] or examples

    def calls(self, mirror: Mirror) -> list[Call]:
        most, seeded = _WITH_STATE if mutated_buffers(mirror) else _USUAL
        most, seeded = _THOROUGH if self.thorough else (most, seeded)
        known = self.known(mirror, most)
        count = seeded + max(min(most, 2) - len(known), 0)
        return known + [drawn(mirror, known, seed) for seed in range(count)]


def _fits(call: Call, model: Call, dynamic: Mirror | None = None) -> bool:
    """With `dynamic`, a symbolic size of that program may have any value."""

    def fits(at: int, value: Any, other: Any) -> bool:
        if not isinstance(value, torch.Tensor) or not isinstance(other, torch.Tensor):
            return type(value) is type(other) and value == other
        sizes = (dynamic.user_inputs[at].shape if dynamic else other.shape) or ()
        is_alike = (value.dtype, value.dim()) == (other.dtype, other.dim())
        return is_alike and all(
            a == b or not isinstance(b, int) for a, b in zip(value.shape, sizes)
        )

    return len(call) == len(model) and all(map(fits, range(len(call)), call, model))
