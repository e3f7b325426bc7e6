"""Whether a prepared module's observers hold only what the recorded calls put there."""

from __future__ import annotations

from typing import Any

import torch

_SETTINGS = (bool, int, float, torch.dtype, torch.qscheme)


class Observers:
    """A script can also load their state, set a range, or call `forward`, which runs no hooks."""

    def __init__(self, module: Any) -> None:
        self.were_edited, self._last = False, _contents(module)

    def check(self, module: Any) -> None:
        self.were_edited = self.were_edited or _contents(module) != self._last

    def accept(self, module: Any) -> None:
        self._last = _contents(module)


def _contents(module: Any) -> list[Any]:
    """Of copies: a tensor that numpy has seen cannot be resized."""
    return [
        (
            type(part),
            {k: v for k, v in vars(part).items() if isinstance(v, _SETTINGS) and k != "training"},
            [
                b.detach().clone().flatten().view(torch.uint8).numpy().tobytes()
                for b in part.buffers(False)
            ],
        )
        for part in module.modules()
        if hasattr(part, "calculate_qparams")
    ]
