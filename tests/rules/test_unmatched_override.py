from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U85, export
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

import graphlint
from graphlint.testing import assert_rule


def preparing(name, kind=nn.Linear):
    quantizer, config = EthosUQuantizer(EthosUCompileSpec(U85)), get_symmetric_quantization_config()
    quantizer.set_global(config).set_module_name(name, config).set_module_type(kind, config)
    program = export(lambda m, x: m.head(x), (1, 4), head=nn.Linear(4, 4))
    return lambda: prepare_pt2e(program.module(check_guards=False), quantizer)


def test_a_name_or_a_type_that_is_not_in_the_model():
    assert_rule("unmatched-override", fires=preparing("head", nn.GRU), quiet=preparing("head"))
    with graphlint.guard() as report:
        preparing("model.head")()
    assert [finding.message.rpartition("; ")[2] for finding in report.findings] == [
        "did you mean 'head'?"
    ]
