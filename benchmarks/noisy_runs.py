"""An oracle for lowered models that uses torch alone."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import fx

from graphlint.compat.internals import tree_leaves

_RUNS, _MARGIN = 6, 2.0


class _Shaken(fx.Interpreter):
    """Moves each activation by up to one step before it is quantized."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if str(target).startswith("quantized_decomposed.quantize_per_tensor"):
            args = args[0] + args[1] * (2 * torch.rand_like(args[0]) - 1), *args[1:]
        return super().call_function(target, args, kwargs)


class NoisyRuns:
    """A quantized program's results, and how far other roundings would move them."""

    def __init__(self, program: Any, calls: list[Any]) -> None:
        def results(interpreter: type[fx.Interpreter]) -> list[Any]:
            module = copy.deepcopy(program).module(check_guards=False)
            with torch.no_grad():
                return [tree_leaves(interpreter(module).run(*call)) for call in calls]

        self.wanted = results(fx.Interpreter)
        noisy = [self._errors(results(_Shaken)) for _ in range(_RUNS)]
        self.noise = torch.stack(noisy).amax(0)

    def _errors(self, results: list[Any]) -> torch.Tensor:
        """For each output, the norm and the largest of its errors over all calls."""
        pairs = zip(zip(*self.wanted), zip(*results))
        gaps = [torch.stack(wanted).double() - torch.stack(got) for wanted, got in pairs]
        return torch.tensor([(gap.norm(), gap.abs().max()) for gap in gaps])

    def allows(self, results: list[Any]) -> bool:
        return bool((self._errors(results) <= _MARGIN * self.noise + 1e-5).all())
