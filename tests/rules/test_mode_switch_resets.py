import copy

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U85, Model, lower, named
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval, move_exported_model_to_train
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import graphlint
from graphlint.testing import assert_rule

X = torch.randn(8, 3, 4, 4) * 0.01


def exported(eps, p=0.5):
    norm = nn.BatchNorm2d(3, eps=eps)
    norm.running_var.fill_(1e-4)
    model = Model(lambda m, x: m.drop(m.norm(x)), norm=norm, drop=nn.Dropout(p)).train()
    return model, torch.export.export(model, (X,)).module(check_guards=False)


def test_the_models_own_eps_comes_back():
    def switched(eps):
        model, module = exported(eps)
        move_exported_model_to_eval(module)
        return model.eval()(X), module(X)

    fires, quiet = (lambda: switched(1e-3)), (lambda: switched(1e-5))
    torch.testing.assert_close(*assert_rule("mode-switch-resets", fires=fires, quiet=quiet))
    assert not torch.allclose(*fires())


def test_dropout_keeps_its_rate_through_both_switches():
    _, module = exported(1e-5, p=0.1)
    with graphlint.guard(fix=True):
        move_exported_model_to_eval(module)
        move_exported_model_to_train(module)
    assert 0.03 < (module(X) == 0).float().mean() < 0.2


def test_preparing_for_training_keeps_a_folded_norms_eps():
    def trained(eps):
        torch.manual_seed(0)
        norm = nn.BatchNorm2d(4, eps=eps, momentum=0.5 if eps > 1e-5 else 0.1)
        model = nn.Sequential(nn.Conv2d(3, 4, 1), norm).train()
        config = get_symmetric_quantization_config(is_qat=True)
        quantizer = EthosUQuantizer(EthosUCompileSpec(U85)).set_global(config)
        module = torch.export.export(copy.deepcopy(model), (X * 10,)).module(check_guards=False)
        prepared = prepare_qat_pt2e(module, quantizer)
        for _ in range(40):
            model(X * 10), prepared(X * 10)
        return model.eval()(X * 10), prepared

    fires, quiet = (lambda: trained(1e-2)), (lambda: trained(1e-5))
    wanted, prepared = assert_rule("mode-switch-resets", fires=fires, quiet=quiet)
    with graphlint.guard(fix=True):
        got = convert_pt2e(prepared)(X * 10)
    assert (got - wanted).norm() < wanted.norm() / 20


@pytest.mark.parametrize("before", [lambda x: x, lambda x: x * 0.5], ids=["folded", "not folded"])
def test_a_trained_norm_after_a_conv1d_keeps_its_eps(before):
    x, norm = torch.randn(8, 3, 16) / 10, nn.BatchNorm1d(4, eps=1e-2, momentum=0.5)
    model = Model(
        lambda m, x: m.norm(m.conv(before(x))), conv=nn.Conv1d(3, 4, 3), norm=norm
    ).train()
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    # Observers follow a changing variance only slowly, so it has settled before they start.
    for _ in range(20):
        model(x)
    module = torch.export.export(copy.deepcopy(model), (x,)).module(check_guards=False)
    with graphlint.guard(fix=True) as report:
        prepared = prepare_qat_pt2e(module, quantizer)
        for _ in range(30):
            model(x), prepared(x)
        converted = move_exported_model_to_eval(convert_pt2e(prepared))
        pte = lower(torch.export.export(converted, (x,))).to_executorch().buffer
    (got,), wanted = graphlint.Simulator(pte).run(x.numpy()), model.eval()(x)
    assert (torch.tensor(got) - wanted).norm() < wanted.norm() / 20
    assert not named(report, "accuracy-loss")
