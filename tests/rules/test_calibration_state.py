from programs import CALLS, firsts, quantized_and_run, stateful, survives

import graphlint
from graphlint.testing import assert_rule


def test_calibration_state_is_reported_and_a_surviving_update_is_not():
    with graphlint.guard() as report:
        quantized_and_run(stateful(survives))
    assert [(finding.rule, finding.severity) for finding in report.findings] == [
        ("calibration-state", "warning")
    ]


def test_two_models_in_one_guard_keep_their_own_state():
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u85-256"))
    quantizer.set_global(get_symmetric_quantization_config())
    with graphlint.guard(fix=True):
        prepared = [
            prepare_pt2e(stateful(survives, start).module(check_guards=False), quantizer)
            for start in (1.0, 50.0)
        ]
        for module in prepared:
            module(*CALLS[0])
        assert firsts(convert_pt2e(module).a for module in reversed(prepared)) == [50, 1]


def test_the_harness():
    _, results = assert_rule(
        "calibration-state",
        fires=lambda: quantized_and_run(stateful(survives)),
        quiet=lambda: quantized_and_run(stateful(lambda m, x: m.a + x)),
    )
    assert results == [2, 3, 4]
