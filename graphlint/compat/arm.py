"""Arm's compile specs and quantization configs, whose names differ between releases."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..vela.config_file import public_name
from ..vela.price import Price

ARM = "executorch.backends.arm"


def as_text(compile_specs: Iterable[Any]) -> dict[str, str]:
    return {spec.key: bytes(spec.value).decode(errors="replace") for spec in compile_specs}


def specs_of(partitioner: Any) -> dict[str, str]:
    """A partitioner's compile specs. Wrappers forward the attribute."""
    return as_text(getattr(getattr(partitioner, "delegation_spec", None), "compile_specs", ()))


def vela_flags(specs: dict[str, str]) -> list[str] | None:
    return specs["compile_flags"].split() if specs.get("output_format") == "vela" else None


def write_vela_output(arguments: list[str], tosa: bytes, flags: list[str], price: Price) -> bool:
    """Write what Vela would for ExecuTorch's arguments, if those are just this graph and these flags."""
    *given, output, model = ["", "", *arguments]
    option, _, folder = output.partition("=")
    if (given[2:], option) != (flags, "--output-dir") or Path(model).read_bytes() != tosa:
        return False
    Path(folder).mkdir(parents=True, exist_ok=True)
    file = Path(folder, f"{Path(model).stem}_vela.npz")
    np.savez(file, weight_data=np.asarray(price.weights), **price.compiled)
    return True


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


def table_operators() -> set[str]:
    """The operators that Arm's passes turn into a lookup table."""
    from executorch.backends.arm._passes.insert_table_ops import TableOps

    return {op.__name__.split(".")[-2] for op in TableOps.included_ops()}


def int8_quantizer(compile_spec: Any) -> Any:
    return configured(import_module(f"{ARM}.quantizer").EthosUQuantizer(compile_spec), None)


def tosa_partitioner(compile_spec: Any) -> Any:
    """It takes the operators that Ethos-U's partitioner takes, but does not run Vela."""
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    return TOSAPartitioner(TosaCompileSpec(compile_spec.tosa_spec))


def compiled_by_vela(tosa: bytes, flags: list[str]) -> bytes:
    from executorch.backends.arm.arm_vela import vela_compile

    blob = vela_compile(tosa, flags)
    return getattr(blob, "processed_bytes", blob)
