"""Arm's compile specs, whose methods were renamed between releases."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ..analysis.state import mutated
from ..settings import Settings
from .fx.reader import mirror_of


def specs_of(partitioner: Any) -> dict[str, str]:
    """A partitioner's compile specs. Wrappers forward the attribute."""
    return as_text(getattr(getattr(partitioner, "delegation_spec", None), "compile_specs", ()))


def as_text(compile_specs: Iterable[Any]) -> dict[str, str]:
    return {spec.key: bytes(spec.value).decode(errors="replace") for spec in compile_specs}


def is_arm(partitioner: Any) -> bool:
    return "tosa_spec" in specs_of(partitioner)


def vela_flags(specs: dict[str, str]) -> list[str] | None:
    return specs["compile_flags"].split() if specs.get("output_format") == "vela" else None


def compile_spec_of(partitioner: Any) -> Any:
    """The compile spec that an Ethos-U partitioner was made from, as far as support depends on it."""
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    return EthosUCompileSpec(specs_of(partitioner)["target"])


def flags_of(spec: Any) -> list[str] | None:
    """Vela's flags, if this is a compile spec for Ethos-U."""
    is_for_npu = type(spec).__name__ == "EthosUCompileSpec"
    return list(spec.compiler_flags) if is_for_npu else None


def idle_overrides(quantizer: Any, model: Any) -> dict[str, list[str]]:
    """Each setting for a module's name or type that no node is in, with the names or types that there are."""
    inner = getattr(quantizer, "quantizer", quantizer)
    finders = [getattr(part, "node_finder", None) for part in getattr(inner, "quantizers", ())]
    names = [
        *getattr(inner, "module_name_config", ()),
        *(n for f in finders for n in getattr(f, "module_names", ())),
    ]
    types = getattr(inner, "module_type_config", ())
    stacks = [
        entry
        for node in model.graph.nodes
        for entry in node.meta.get("nn_module_stack", {}).values()
    ]
    paths = list(dict.fromkeys(path.removeprefix("L['self'].") for path, _ in stacks))
    kinds = list(
        dict.fromkeys(kind if isinstance(kind, str) else _type_name(kind) for _, kind in stacks)
    )
    idle = {name: paths for name in names if name not in paths}
    short = [kind.rpartition(".")[2] for kind in kinds]
    bare = (name for f in finders for name in getattr(f, "module_type_names", ()))
    idle |= {name: short for name in bare if name not in short}
    return idle | {name: kinds for name in map(_type_name, types) if name not in kinds}


def _type_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def quantized(program: Any, calls: Iterable[Any], spec: Any) -> Any:
    """A float program through Arm's quantizer, in symmetric int8. Calls hold flat inputs."""
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
    changing = mutated(mirror_of(program))
    state = {name: buffer.clone() for name, buffer in prepared.named_buffers() if name in changing}
    with torch.no_grad():
        for call in calls:
            args, kwargs = torch.utils._pytree.tree_unflatten(call, program.call_spec.in_spec)
            prepared(*args, **kwargs)
        for name, first in state.items():
            prepared.get_buffer(name).copy_(first)
    return torch.export.export(convert_pt2e(prepared), args, kwargs)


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
