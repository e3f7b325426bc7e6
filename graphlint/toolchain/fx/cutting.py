"""Parts of an fx graph as programs of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import fx, nn
from torch.export import graph_signature as specs

from ...compat.programs import backup, with_own_weights
from ...ir.mirror import Mirror, Node
from .reader import mirror_of


def with_ends(source: Mirror, outputs: Sequence[Node], inputs: Sequence[Node] = ()) -> Any:
    """A copy of an exported program that returns other nodes, and with `inputs` also takes others."""
    program = with_own_weights(backup(source.origin))
    graph, signature = program.graph, program.graph_signature
    twins = {node: twin.origin for node, twin in zip(source.nodes, mirror_of(program).nodes)}
    graph.output_node().args = (tuple(twins[node] for node in outputs),)
    graph.output_node().meta.pop("val", None)
    names = (specs.TensorArgument(twins[node].name) for node in outputs)
    signature.output_specs = [
        specs.OutputSpec(specs.OutputKind.USER_OUTPUT, n, None) for n in names
    ]
    first, kind = next(n for n in graph.nodes if n.op != "placeholder"), specs.InputKind.USER_INPUT
    if inputs:
        signature.input_specs = [spec for spec in signature.input_specs if spec.kind != kind]
        for node in inputs:
            with graph.inserting_before(first):
                given = graph.placeholder(f"given_{node.name}")
            given.meta["val"] = twins[node].meta["val"]
            twins[node].replace_all_uses_with(given)
            signature.input_specs.append(
                specs.InputSpec(kind, specs.TensorArgument(given.name), None)
            )
        graph.eliminate_dead_code()
        for node in source.user_inputs:
            graph.erase_node(twins[node])
    program.graph_module.recompile()
    return program


class Excerpt:
    """A new graph with copies of some operators. What they read is an input or a buffer, by its new name."""

    def __init__(self, inputs: Mapping[Node, str], stored: Mapping[Node, tuple[str, Any]]) -> None:
        self.graph, self.root = fx.Graph(), nn.Module()
        self.copies = {node.origin: self.graph.placeholder(name) for node, name in inputs.items()}
        for node, (name, value) in stored.items():
            self.root.register_buffer(name, value)
            self.copies[node.origin] = self.graph.get_attr(name)

    def add(self, nodes: Iterable[Node], kept_metadata: str) -> None:
        for node in nodes:
            self.copies[node.origin] = self.graph.node_copy(node.origin, self.copies.__getitem__)
        for old, new in self.copies.items():
            new.meta = {key: value for key, value in old.meta.items() if key == kept_metadata}

    def module(self, outputs: Iterable[fx.Node]) -> fx.GraphModule:
        self.graph.output(tuple(outputs))
        return fx.GraphModule(self.root, self.graph)
