import torch
from lowering import Model
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval, move_exported_model_to_train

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
