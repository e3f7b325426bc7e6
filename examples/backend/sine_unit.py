"""A back end for an accelerator that computes sines, and nothing else."""

import numpy as np
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops

from graphlint.plugin import Backend


class SineBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(b"sin")


class SinePartitioner(Partitioner):
    def partition(self, program):
        sines = program.graph.find_nodes(op="call_function", target=ops.edge.aten.sin.default)
        for node in sines:
            node.meta["delegation_tag"] = node.name
        return PartitionResult(program, {n.name: DelegationSpec("SineBackend", []) for n in sines})


class SineUnit(Backend):
    """This class is all that graphlint needs. The two above are ExecuTorch's side."""

    delegate = "SineBackend"

    def partitioners(self, settings):
        return [SinePartitioner()]

    def run(self, blob, inputs):
        return [getattr(np, blob.decode())(inputs[0])]
