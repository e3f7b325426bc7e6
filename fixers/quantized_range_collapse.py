"""Quantize again, with int16 for the tensors that share the scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphlint.analysis.roundings import (
    operators_around,
    roundings,
)
from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rules.accuracy import quantize_again, requantizer


@fixer(
    "quantized-range-collapse", phase=Phase.SIMPLIFY, safety="unsafe, or asked for by `min-sqnr`"
)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph, recipe = editor.mirror, requantizer(context).recipe
    collapsed = {user for fault in faults for user in graph.users(fault.nodes[0])}
    sites = [site for site in roundings(graph) if not collapsed.isdisjoint(site.nodes)]
    wide = {node.name for site in sites for node in operators_around(graph, site)}
    # A range that is returned as it is would collapse again in an int8 output.
    if any(
        user.name in graph.returned
        for site in sites
        for node in site.nodes
        for user in graph.users(node)
    ):
        wide.add(graph.origin.graph.output_node().name)
    quantize_again(editor, context, replace(recipe, wide=recipe.wide | wide))
