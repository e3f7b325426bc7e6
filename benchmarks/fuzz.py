"""Fuzz the readers, and the rules behind them, with atheris.

    python benchmarks/fuzz.py {pt2,json,pte,tosa} CORPUS_FOLDER -max_total_time=600

The folder holds seed files; `tests/seeds.py FOLDER` writes some. Any exception but
GraphlintError is a failure.
"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["graphlint", "graphlint_checks"]):
    import damage

    import graphlint.formats.archive
    import graphlint.formats.pte
    import graphlint.formats.tosa

    graphlint.rules.all_rules()

if __name__ == "__main__":
    kind = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")

        def run(data: bytes) -> None:
            path.write_bytes(damage.archived(data) if kind == "json" else data)
            damage.check_or_refuse(path)

        def mutate(data: bytes, size: int, seed: int) -> bytes:
            """Random bytes are rarely JSON, so most changes to a graph keep it well-formed."""
            return (
                damage.in_json(data, seed)[:size]
                if kind == "json" and seed % 4
                else atheris.Mutate(data, size)
            )

        atheris.Setup(sys.argv, run, custom_mutator=mutate)
        atheris.Fuzz()
