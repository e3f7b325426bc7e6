"""What to say when one of the extras is missing."""

from __future__ import annotations

from importlib.util import find_spec

from .errors import GraphlintError

SIMULATE = ("ethosu",)
TFLITE = (*SIMULATE, "tflite_micro")
TORCH = ("torch",)
RUNTIME = ("executorch",)
EXECUTORCH = (*TORCH, "executorch")
ETHOS_U = (*EXECUTORCH, "ethosu", "tosa_serializer")


def has(modules: tuple[str, ...]) -> bool:
    return all(map(find_spec, modules))


def require(purpose: str, modules: tuple[str, ...] = EXECUTORCH) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        extra = {SIMULATE: "simulate", TFLITE: "tflite"}.get(modules, "ethos-u")
        raise GraphlintError(
            f"{purpose} needs {missing[0]}, which is not installed. Install graphlint with its "
            f"{extra} extra: pip install 'graphlint-executorch[{extra}]', or '.[{extra}]' in a clone"
        )
