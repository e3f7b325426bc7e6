import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U85, Model, count, delegates, lower, outputs, simulated
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

from graphlint.testing import assert_rule


def trained(layer, x):
    norm = nn.BatchNorm1d(6)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    model = Model(lambda m, x: m.norm(m.layer(x)).relu(), layer=layer, norm=norm).train()
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    prepared = prepare_qat_pt2e(
        torch.export.export(model, (x,)).module(check_guards=False), quantizer
    )
    for _ in range(30):
        prepared(x)
    return torch.export.export(move_exported_model_to_eval(convert_pt2e(prepared)), (x,))


def test_the_harness():
    fires = trained(nn.Linear(8, 6), x := torch.randn(16, 8))
    as_advised = trained(nn.Conv1d(8, 6, 1), x[..., None])
    assert (delegates(lower(fires)), delegates(lower(as_advised))) == (0, 1)
    edge = assert_rule(
        "unfolded-norm",
        fires=lambda: lower(fires),
        quiet=lambda: lower(as_advised),
        unsafe_fixes=True,
    )
    assert delegates(edge) == 1 and not count(edge, "norm", "linear", "addmm")
    (got,), (wanted,) = simulated(edge, [x]), outputs(fires)
    assert (got - wanted).abs().max() <= 1.01 * wanted.max() / 200
