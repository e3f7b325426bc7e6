"""Arm's compile specs, whose methods were renamed between releases."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..settings import Settings


def specs_of(partitioner: Any) -> dict[str, str]:
    """A partitioner's compile specs. Wrappers forward the attribute."""
    return as_text(getattr(getattr(partitioner, "delegation_spec", None), "compile_specs", ()))


def as_text(compile_specs: Iterable[Any]) -> dict[str, str]:
    return {spec.key: bytes(spec.value).decode(errors="replace") for spec in compile_specs}


def is_arm(partitioner: Any) -> bool:
    return "tosa_spec" in specs_of(partitioner)


def vela_flags(specs: dict[str, str]) -> list[str] | None:
    return specs["compile_flags"].split() if specs.get("output_format") == "vela" else None


def compile_spec(settings: Settings) -> Any:
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    options = {"config_ini": settings.vela_config} if settings.vela_config else {}
    return EthosUCompileSpec(
        settings.target,
        settings.system_config,
        settings.memory_mode,
        list(settings.vela_flags),
        **options,
    )


def partitioner(settings: Settings) -> Any:
    from executorch.backends.arm.ethosu import EthosUPartitioner

    return EthosUPartitioner(compile_spec(settings))


def artifact_folder(spec: Any) -> str | None:
    getter = getattr(spec, "get_intermediate_path", None) or spec._get_intermediate_path
    return getter() or None
