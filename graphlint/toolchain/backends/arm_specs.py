"""Arm's compile specs and quantization configs, whose names differ between releases."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from ...vela.config_file import public_name

ARM = "executorch.backends.arm"


def as_text(compile_specs: Iterable[Any]) -> dict[str, str]:
    return {spec.key: bytes(spec.value).decode(errors="replace") for spec in compile_specs}


def specs_of(partitioner: Any) -> dict[str, str]:
    """A partitioner's compile specs. Wrappers forward the attribute."""
    return as_text(getattr(getattr(partitioner, "delegation_spec", None), "compile_specs", ()))


def vela_flags(specs: dict[str, str]) -> list[str] | None:
    return specs["compile_flags"].split() if specs.get("output_format") == "vela" else None


def artifact_folder(spec: Any) -> str | None:
    getter = getattr(spec, "get_intermediate_path", None) or spec._get_intermediate_path
    return getter() or None


def config_for(quantization: str | None) -> Any:
    configs = import_module(f"{ARM}.quantizer.arm_quantizer")
    if quantization == "16x8":
        # The default smallest scale would leave small values only a few of int16's levels.
        return configs.get_symmetric_a16w8_quantization_config(epsilon=2.0**-20)
    weights = {"weight_qmin": -7, "weight_qmax": 7} if quantization == "w4" else {}
    return configs.get_symmetric_quantization_config(**weights)


def configured(quantizer: Any, quantization: str | None) -> Any:
    quantizer.set_global(config_for(quantization))
    return quantizer


def without_paths(compile_specs: Iterable[Any]) -> list[Any]:
    """The specs ship in the `.pte`, whose bytes must not depend on the folder that it is built in."""

    def public(flag: re.Match[bytes]) -> bytes:
        path = os.fsdecode(flag[2])
        return flag[1] + os.fsencode(public_name(path)) if os.path.isabs(path) else flag[0]

    return [
        type(spec)(spec.key, re.sub(rb"(--config[= ])(\S+)", public, bytes(spec.value)))
        for spec in compile_specs
    ]
