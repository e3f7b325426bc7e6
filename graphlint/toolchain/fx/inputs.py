"""The calls that the programs of a lowering are compared on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ...analysis.state import mutated_buffers
from ...ir.mirror import Mirror
from .execution import saved_inputs, seeded_inputs
from .rebuilding import adapted

#: One call's inputs, in the program's order.
Call = Sequence[Any]
#: Beyond this, a float is a mask and no signal.
MASK = 1e30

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
        return []

    def calls(self, mirror: Mirror) -> list[Call]:
        most, seeded = _WITH_STATE if mutated_buffers(mirror) else _USUAL
        most, seeded = _THOROUGH if self.thorough else (most, seeded)
        drawn = [list(seeded_inputs(mirror, "normal", s).values()) for s in range(most + seeded)]
        examples: list[Call] = [
            list(saved.values()) for saved in filter(None, [saved_inputs(mirror)])
        ]
        self._examples = [*examples, *self._examples][: self.most_known]
        examples = examples or [call for call in self._examples if _fits(call, drawn[0])][:1]
        known = [call for call in self.given if len(call) == len(drawn[0])]
        known = [call for call in known if _fits(call, drawn[0], mirror)]
        known = known or [call for call in self._seen if _fits(call, drawn[0])][:most] or examples
        drawn = drawn[: seeded + max(min(most, 2) - len(known), 0)]
        if not known:
            return list(drawn)
        return known + [
            [_like(real, other, seed) for real, other in zip(known[0], call)]
            for seed, call in enumerate(drawn)
        ]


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


def _like(real: Any, drawn: Any, seed: int) -> Any:
    """Seeded values in the range of real ones, outside which a model need not work."""
    if not isinstance(real, torch.Tensor) or not real.numel():
        return real
    if real.dtype in (torch.int8, torch.int16):
        return drawn if drawn.shape == real.shape else real
    if not real.is_floating_point() or not (real.abs() < MASK).all():
        return real
    low, high = real.min(), real.max()
    if low == high:
        return drawn if drawn.shape == real.shape else real
    noise = torch.randn(real.shape, generator=torch.Generator().manual_seed(seed))
    return torch.empty_like(real).copy_((noise * real.std() + real.mean()).clamp(low, high))
