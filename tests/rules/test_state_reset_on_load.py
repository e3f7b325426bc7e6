import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from lowering import export
from real_module import Device

import graphlint
from graphlint.testing import assert_rule


def counter(stores):
    steps = {"up": lambda m, x: m.h.add_(x) * 1, "down": lambda m, x: m.h.sub_(2 * x) * 1}
    h = torch.full((1,), 10.0)
    config = ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),
        passes=[InitializedMutableBufferPass(["h"])] * stores,
    )
    edge = to_edge({name: export(step, (1,), h=h) for name, step in steps.items()})
    return edge.to_executorch(config).buffer


def test_a_scripts_own_initial_values_wipe_shared_state(tmp_path):
    def counted(pte):
        device = Device(pte, tmp_path)
        return [device.run(torch.ones(1), method=name)[0] for name in ("up", "down", "up")]

    fixed = assert_rule("state-reset-on-load", fires=lambda: counter(1), quiet=lambda: counter(0), select=["state-reset-on-load"])  # fmt: skip
    assert (counted(counter(1)), counted(fixed)) == ([11, 8, 9], [11, 9, 10])
    for pte, rules in ((counter(1), {"state-reset-on-load"}), (fixed, set())):
        (tmp_path / "m.pte").write_bytes(pte)
        assert {f.rule for f in graphlint.check(tmp_path / "m.pte").findings} == rules
