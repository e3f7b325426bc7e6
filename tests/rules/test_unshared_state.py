import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from lowering import export

import graphlint
from graphlint.testing import assert_rule


def lowering(shared):
    steps = {"forward": lambda m, x: m.h.add_(x) * 1, "reset": lambda m, x: m.h.copy_(x * 0) * 1}
    edge = to_edge({name: export(step, (1,), h=torch.zeros(1)) for name, step in steps.items()})
    planning = MemoryPlanningPass(share_mutable_buffers=shared)
    return edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning)).buffer


def counted(pte):
    simulator, calls = graphlint.Simulator(pte), ("forward", "forward", "reset", "forward")
    return [simulator.run(torch.ones(1), method=method)[-1].item() for method in calls]


def test_the_advised_setting_shares_the_state():
    apart = assert_rule(
        "unshared-state", fires=lambda: lowering(False), quiet=lambda: lowering(True)
    )
    assert (counted(apart), counted(lowering(True))) == ([1, 2, 0, 3], [1, 2, 0, 1])
