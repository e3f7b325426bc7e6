"""Quantize a MobileViT block, lower it with and without graphlint's fixes, and compare the bits."""

import logging
import subprocess
import sys
import warnings
from pathlib import Path

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from timm.models.mobilevit import MobileVitBlock
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint
from graphlint.cli.console import working

TARGET, SHAPE = "ethos-u85-256", (1, 48, 16, 16)


def quantized_block() -> torch.export.ExportedProgram:
    torch.manual_seed(0)
    block = MobileVitBlock(48, transformer_dim=64, transformer_depth=1, patch_size=2).eval()
    inputs = (torch.randn(SHAPE),)
    quantizer = EthosUQuantizer(EthosUCompileSpec(TARGET))
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(
        torch.export.export(block, inputs).module(check_guards=False), quantizer
    )
    prepared(*inputs)
    return torch.export.export(convert_pt2e(prepared), inputs)


def lower(program: torch.export.ExportedProgram, folder: Path) -> bytes:
    """An ordinary lowering, which also keeps the TOSA graph that Vela compiles."""
    spec = EthosUCompileSpec(TARGET, memory_mode="Shared_Sram")
    folder.mkdir(parents=True, exist_ok=True)
    spec.dump_intermediate_artifacts_to(str(folder))
    config = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(
        program, partitioner=[EthosUPartitioner(spec)], compile_config=config
    )
    return edge.to_executorch().buffer


def results(folder: Path) -> list[bytes]:
    import tosa_reference_model

    tosa, random = (folder / "out.tosa").read_bytes(), np.random.default_rng(0)
    images = [random.integers(-128, 128, SHAPE, np.int8) for _ in range(4)]
    runs = [tosa_reference_model.run(tosa, [image]) for image in images]
    assert all(status == tosa_reference_model.GraphStatus.TOSA_VALID for _, status in runs)
    return [outputs[0].tobytes() for outputs, _ in runs]


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "mobilevit.pt2"
    print("Quantizing a MobileViT block ...", flush=True)
    torch.export.save(program := quantized_block(), model)

    print(f"\n$ graphlint check {model}", flush=True)
    subprocess.run([sys.executable, "-m", "graphlint", "check", model], check=True)

    print(
        f"\nLowering for {TARGET}: first as it is, then under graphlint.guard(fix=True) ...\n",
        flush=True,
    )
    with working(verbose=False):
        lower(program, folder / "stock")
        with graphlint.guard(fix=True) as report:
            model.with_suffix(".pte").write_bytes(lower(program, folder / "fixed"))
        same = results(folder / "stock") == results(folder / "fixed")
    print(f"{report}Wrote {model.with_suffix('.pte')}.")
    print(
        f"The TOSA reference model gives {'the same' if same else 'OTHER'} bits before and after, on 4 inputs."
    )
    return int(not same)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")))
