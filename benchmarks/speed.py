"""Plain `graphlint check` beside `torch.export.load`, and how checks and fixers grow with a graph.

python benchmarks/speed.py [--keep FOLDER] [--sizes 3000 30000 100000]
"""

from __future__ import annotations

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from graphlint.engine.examine import examine
from graphlint.engine.prove import Proof
from graphlint.ir.mirror import Marks, Mirror, Node, Ref, plain_specs
from graphlint.ir.operators import canonical
from graphlint.rules import Context
from graphlint.settings import Settings

HERE = Path(__file__).resolve().parent
LOAD = "import sys, torch, torch.ao.quantization.fx._decomposed; torch.export.load(sys.argv[1]).validate()"
SAVE = "import sys, torch, corpus; torch.export.save(corpus.quantized('convnext', 'ethos-u85-256'), sys.argv[1])"
SAVE_LARGE = "import sys, torch; n = 16384; torch.export.save(torch.export.export(torch.nn.Linear(n, n), (torch.ones(1, n),)), sys.argv[1])"


def process(*arguments: object, runs: int = 1) -> tuple[float, float]:
    """The median seconds and MiB of a whole Python process."""
    samples = []
    for _ in range(runs):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=HERE
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command
        samples.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    seconds, memory = map(statistics.median, zip(*samples))
    return seconds, memory


class Graph:
    def __init__(self) -> None:
        self.nodes = [Node("x", "input", "input", shape=(2, 3, 4), dtype="float32")]

    def call(self, name: str, *operands: Node, tag: str | None = None, **args: object) -> Node:
        shape = operands[0].shape or ()
        shape = tuple(shape[axis] for axis in args["dims"]) if "dims" in args else shape
        refs = dict(zip(("self", "other"), (Ref(node.name) for node in operands)))
        target = f"aten.{name}.default"
        marks = Marks(tag=tag)
        self.nodes.append(
            Node(
                f"n{len(self.nodes)}",
                canonical(target),
                target,
                refs | args,
                shape,
                "float32",
                marks=marks,
            )
        )
        return self.nodes[-1]

    def mirror(self, stage: str, results: list[Node]) -> Mirror:
        outputs = tuple(Ref(node.name) for node in results)
        specs = plain_specs(self.nodes[:1]), plain_specs(results)
        return Mirror(stage, "aten", self.nodes, outputs, *specs)


def deep_chain(size: int) -> Mirror:
    graph = Graph()
    while len(graph.nodes) < size:
        moved = graph.call("relu", graph.call("permute", graph.nodes[-1], dims=(1, 2, 0)))
        graph.call("softmax", graph.call("permute", moved, dims=(2, 0, 1)), dim=0)
    return graph.mirror("export", graph.nodes[-1:])


def wide_fan_out(size: int) -> Mirror:
    graph, results = Graph(), []
    while len(graph.nodes) < size:
        twice = graph.call(
            "permute", graph.call("permute", graph.nodes[0], dims=(1, 0, 2)), dims=(1, 0, 2)
        )
        results.append(graph.call("mul", graph.call("sin", twice), other=len(results)))
    return graph.mirror("export", results)


def many_partitions(size: int) -> Mirror:
    graph = Graph()
    while len(graph.nodes) < size:
        tag = f"tag{len(graph.nodes)}"
        first = graph.call("sin", graph.nodes[-1], tag=tag)
        graph.call("add", first, graph.call("cos", first), tag=tag)
    return graph.mirror("partition", graph.nodes[-1:])


SHAPES: dict[str, Callable[[int], Mirror]] = {
    "deep chain": deep_chain, "wide fan-out": wide_fan_out, "many partitions": many_partitions,
}  # fmt: skip


def work(shape: str, size: int, fix: bool) -> None:
    """The fixers' own work ends at the edited mirror; rebuilding and proving are torch's time."""
    gc.set_threshold(200_000)
    outcome = examine(
        SHAPES[shape](size), Context(Settings(fix=fix)), lambda old, new, unsafe: Proof(new)
    )
    assert outcome.findings and all(finding.fixed == fix for finding in outcome.findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the quantized model")
    parser.add_argument("--sizes", nargs="+", type=int, default=[3_000, 30_000, 100_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = (arguments.keep or Path(scratch)).resolve() / "convnext-u85.pt2"
        if not model.exists():
            process("-c", SAVE, model)
        ours, theirs = (
            process("-m", "graphlint", "check", model, runs=7),
            process("-c", LOAD, model, runs=3),
        )
        print("graphlint check: {:.2f} s, {:.0f} MiB".format(*ours))
        print(
            "torch.export.load: {:.2f} s, {:.0f} MiB".format(*theirs),
            f"({theirs[0] / ours[0]:.1f} times as long)",
        )
        process("-c", SAVE_LARGE, large := Path(scratch, "large.pt2"))
        print(
            "a 1 GiB model: {:.2f} s, {:.0f} MiB".format(
                *process("-m", "graphlint", "check", large, runs=3)
            )
        )
    print(
        f"\n| Graph | {' | '.join(f'{size:,} nodes' for size in arguments.sizes)} |\n|---{'|--:' * len(arguments.sizes)}|"
    )
    for shape in SHAPES:
        for fix in (False, True):
            runs = [
                process("-c", f"import speed; speed.work({shape!r}, {size}, {fix})")
                for size in arguments.sizes
            ]
            cells = " | ".join("{:.1f} s, {:.0f} MiB".format(*run) for run in runs)
            print(f"| {shape}, {'fix' if fix else 'check'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
