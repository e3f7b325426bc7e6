import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from lowering import export, named, saved

import graphlint
from graphlint.testing import assert_rule


def lowering(shares=False, is_one=True):
    steps = {"forward": lambda m, x: m.h.add_(x) * 1, "reset": lambda m, x: m.h.copy_(x * 0) * 1}
    h = torch.zeros(1)
    edge = to_edge(
        {n: export(step, (1,), h=h if is_one else h.clone()) for n, step in steps.items()}
    )
    planning = MemoryPlanningPass(share_mutable_buffers=shares)
    return edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning)).buffer


def counted(pte):
    simulator, calls = graphlint.Simulator(pte), ("forward", "forward", "reset", "forward")
    return [simulator.run(torch.ones(1), method=method)[-1].item() for method in calls]


def test_the_fix_shares_the_state():
    fixed = assert_rule("unshared-state", fires=lowering, quiet=lambda: lowering(True))
    assert (counted(lowering()), counted(fixed)) == ([1, 2, 0, 3], [1, 2, 0, 1])


def test_the_verdict_differs_whichever_rules_run():
    guard = graphlint.guard(fix=True, ignore=["unshared-state"])
    with pytest.raises(graphlint.LintError) as raised, guard:
        lowering()
    assert "called in turn" in raised.value.report.errors[0].message


def test_two_buffers_that_only_have_one_name_stay_apart():
    with graphlint.guard(fix=True) as report:
        pte = lowering(is_one=False)
    assert [(f.severity, f.fixed) for f in named(report, "unshared-state")] == [("warning", False)]
    assert (counted(pte), report.verdict) == ([1, 2, 0, 3], "agrees")


def test_files_of_other_models_and_one_model_twice_keep_their_own_state(cli):
    def counter(weight):
        step = lambda m, x: m.h.copy_(m.h + x @ m.w) * 1  # noqa: E731
        return export(step, (1, 2), h=torch.zeros(1, 2), w=weight)

    for name, weight in (("a", torch.eye(2)), ("b", torch.eye(2)), ("c", torch.ones(2, 2))):
        saved(counter(weight), f"{name}.pt2")
    for other in "bc":
        cli("lower", "a.pt2", f"{other}.pt2", "--target", "portable", "--fix", "-o", "m.bpte")
        simulator, x = graphlint.Simulator("m.bpte"), torch.ones(1, 2)
        simulator.run(x, method=other)
        assert simulator.run(x, method="a")[0].tolist() == [[1, 1]]
        assert cli("simulate", "m.bpte").exit_code == 0
