"""What to say when the `ethos-u` extra is missing."""

from __future__ import annotations

from importlib.util import find_spec

from .errors import GraphlintError

TORCH = ("torch",)
EXECUTORCH = (*TORCH, "executorch")
ETHOS_U = (*EXECUTORCH, "ethosu", "tosa_serializer")


def require_toolchain(purpose: str, modules: tuple[str, ...] = EXECUTORCH) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise GraphlintError(
            f"{purpose} needs {missing[0]}, which is not installed. Install graphlint with its "
            "ethos-u extra: pip install 'graphlint-executorch[ethos-u]', or '.[ethos-u]' in a clone"
        )
