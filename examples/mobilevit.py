"""Quantize a MobileViT block and lower it, both under graphlint's guard, with its fixes."""

import logging
import sys
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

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


def lower(program: torch.export.ExportedProgram) -> bytes:
    partitioner = EthosUPartitioner(EthosUCompileSpec(TARGET, memory_mode="Shared_Sram"))
    config = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config)
    return edge.to_executorch().buffer


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Lowering a MobileViT block for {TARGET} under graphlint.guard(fix=True)", flush=True)
    with working(verbose=False), graphlint.guard(fix=True) as report:
        (folder / "mobilevit.pte").write_bytes(lower(quantized_block()))
    (folder / "report.txt").write_text(str(report))

    for rule, count in Counter(f.rule for f in report.findings if f.fixed).items():
        print(f"  fixed {count} x {rule}")
    print(f"Wrote {folder}/mobilevit.pte. Each finding is in {folder}/report.txt, at its line.")
    # The first line counts the findings, which are left out here.
    print(str(replace(report, findings=[])).partition("\n")[2], end="")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
