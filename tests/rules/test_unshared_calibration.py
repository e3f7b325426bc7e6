import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U85, lower, named
from stateful import decoder, turns
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_scripts_methods_are_calibrated_on_each_others_writes(one_by_one):
    def prepared(name):
        quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
        quantizer.set_global(get_symmetric_quantization_config())
        program = torch.export.export(model, tuple(dict(calls)[name]))
        return prepare_pt2e(program.module(check_guards=False), quantizer)

    model, calls, programs = decoder(), turns(loudness=10), {}
    with graphlint.guard(fix=True, unsafe_fixes=True, ignore=["float-io"]) as report:
        for names in (["prefill"], ["decode"]) if one_by_one else [["prefill", "decode"]]:
            modules = {name: prepared(name) for name in names}
            for name, call in (turn for turn in calls if turn[0] in names):
                modules[name](*call)
            for name, module in modules.items():
                programs[name] = torch.export.export(convert_pt2e(module), tuple(dict(calls)[name]))
        simulator = graphlint.Simulator(lower(programs).to_executorch().buffer)
    assert named(report, "unshared-calibration")[0].fixed and report.accuracy.sqnr > 25, report
    for name, call in calls:
        wanted = model(*call)
        np.testing.assert_allclose(simulator.run(*call, method=name)[0], wanted, atol=0.5)
