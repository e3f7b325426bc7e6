import torch
from lowering import calls, export, named, saved
from programs import rewritten

import graphlint
from graphlint.testing import assert_rule


def test_the_verifier_reports_every_fault_in_one_run(tmp_path):
    def step(m, x):
        m.h.add_(x)
        return x.sin().cos().tanh().exp()

    def damage(module):
        nodes, signature = module["graph"]["nodes"], module["signature"]
        nodes[1]["inputs"][0]["arg"]["as_tensor"]["name"] = "nowhere"
        nodes[2], nodes[3] = nodes[3], nodes[2]
        nodes.append(nodes[-1])
        signature["input_specs"].pop()
        module["graph"]["tensor_values"]["add"]["dtype"] = 4

    path = rewritten(
        saved(export(step, (2,), h=torch.zeros(2)).run_decompositions(), tmp_path / "m.pt2"), damage
    )
    told = "\n".join(finding.message for finding in named(graphlint.check(path), "malformed-graph"))
    for words in (
        "nothing defines",
        "before it is defined",
        "two values",
        "not in the signature",
        "new value is int32",
    ):
        assert words in told


def test_the_harness():
    fires, quiet = (export(lambda m, x: x.sin().cos(), (2,)) for _ in range(2))
    sine, cosine = calls(fires)
    sine.prepend(cosine)
    assert_rule("malformed-graph", fires=fires, quiet=quiet)
