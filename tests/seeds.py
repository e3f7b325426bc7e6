"""One small model in every format: `python tests/seeds.py FOLDER`."""

import sys
import zipfile
from pathlib import Path

import torch
from executorch import exir
from lowering import lower, quantized, tosa_capture


def write(folder):
    def function(m, x):
        m.h.copy_(m.h + x)
        return m.c(x).permute(0, 2, 3, 1).permute(0, 3, 1, 2).sigmoid(), m.h.sort()[0]

    torch.manual_seed(0)
    program = quantized(
        function, (1, 2, 2, 2), c=torch.nn.Conv2d(2, 2, 1), h=torch.ones(1, 2, 2, 2)
    )
    files = {
        kind: Path(folder, kind, f"model.{kind}") for kind in ("pt2", "json", "pte", "tosa", "exir")
    }
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, files["pt2"])
    with zipfile.ZipFile(files["pt2"]) as archive:
        files["json"].write_bytes(archive.read("model/models/model.json"))
    with tosa_capture() as sources:
        edge = lower(program)
    files["tosa"].write_bytes(max(sources.values(), key=len))
    exir.save(edge.exported_program(), files["exir"])
    files["pte"].write_bytes(edge.to_executorch().buffer)
    return files


if __name__ == "__main__":
    write(sys.argv[1])
