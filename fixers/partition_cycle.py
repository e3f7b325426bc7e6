"""Unshare dequantize nodes where that is possible, and otherwise split the partitions."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.partitions import Cycle, split
from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rules.services import Repartitioning


@fixer("partition-cycle", phase=Phase.STRUCTURE)
def fix(editor: Editor, faults: Sequence[Fault[Cycle]], context: Context) -> None:
    tags_only = editor.mirror.stage == "partition" and not context.ask(Repartitioning)
    if tags_only or not _unshare(editor):
        taken = {node.marks.tag for node in editor.mirror.nodes}
        for fault in faults:
            _split(editor, fault.plan, taken)


def _unshare(editor: Editor) -> bool:
    """A dequantize node with one reader can always go wherever that reader goes."""
    graph = editor.mirror
    for node in graph.nodes:
        readers = graph.users(node)
        if node.op == "dequantize":
            for reader in readers if node.name in graph.returned else readers[1:]:
                editor.reroute(reader, node, editor.copy(node))
    if editor:
        editor.partition_again()
    return bool(editor)


def _split(editor: Editor, cycle: Cycle, taken: set[str | None]) -> None:
    graph = editor.mirror
    tags: dict[tuple[str | None, int], str] = {}
    for name, piece in split(graph, cycle).items():
        node = graph[name]
        if not piece:
            continue
        if (key := (node.partition, piece)) not in tags:
            tags[key] = f"{node.partition}_{piece}"
            while tags[key] in taken:
                tags[key] += "_"
            taken.add(tags[key])
        editor.mark(node, tag=tags[key])
    # Weights follow their first reader; ExecuTorch copies them for any other.
    for node in dict.fromkeys(
        source for member in cycle.members for source in graph.operands(member)
    ):
        if node.op == "input" and node.marks.tag:
            readers = [user for user in graph.users(node) if user.partition == node.marks.tag]
            if readers:
                editor.mark(node, tag=editor[readers[0].name].marks.tag)
